-- A commit returns only when it is on the disk. macOS needs the second line for that.
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
-- In KiB. It holds the heads of busy tables, and does not grow with a backlog.
PRAGMA cache_size = -3000;
PRAGMA journal_size_limit = 67108864;
-- A deleted row is overwritten where that costs no further write. An erasure clears the rest.
PRAGMA secure_delete = FAST;
