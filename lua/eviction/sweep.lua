-- sweep: deletes the records and the copies of one slot whose time is up.
--   keys     the slot's index of deadlines, and its directory of copies
--   replies  ok

sweep(KEYS[1], KEYS[2])
return 'ok'
