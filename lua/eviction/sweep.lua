-- sweep: deletes the keys of one slot whose time is up.
--   keys     the slot's index of deadlines
--   replies  ok

sweep_index(KEYS[1], SWEPT_WHEN_IDLE)
return 'ok'
