-- Each file in this directory adds its steps here, under the names that a batch gives them.

local steps = { revive = revive }
