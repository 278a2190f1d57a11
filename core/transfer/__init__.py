"""Copying files between machines.

`reading`, `writing` and `partials` are the operations of one end. Each is short, stateless and
safe to repeat, so a lost link or a restarted worker costs only the requests that were under way.
`plan` and `sending` drive two ends, and `wire` carries an operation to a worker.
"""
