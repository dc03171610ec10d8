-- Times are Unix milliseconds. Text that a producer chooses is bytea, since it
-- need not be UTF-8.

CREATE TABLE meta (
    version  integer NOT NULL,
    settings bigint  NOT NULL -- counts the commits that changed the table setting
);
INSERT INTO meta VALUES (0, 0);

CREATE SEQUENCE submission MAXVALUE 562949953421311;

-- PostgreSQL empties an unlogged table after a crash and on a promoted standby,
-- which are the two cases in which a sequence may have stepped back.
CREATE UNLOGGED TABLE intact (intact boolean PRIMARY KEY);
INSERT INTO intact VALUES (true);

-- A daemon holds its leases and uploads for as long as it has a row here.
CREATE TABLE daemon (
    id      bigint      PRIMARY KEY,
    host    text        NOT NULL,
    expires timestamptz NOT NULL
);

CREATE TYPE mail_state AS ENUM ('ready', 'scheduled', 'leased', 'held');

-- The envelope has the whole mail. The columns repeat what indexes need; only
-- state, version and lease can be newer, because a claim sets nothing else.
CREATE TABLE mail (
    id       bigint     PRIMARY KEY,
    version  bigint     NOT NULL,
    lease    bigint     NOT NULL,
    holder   bigint     NOT NULL, -- the daemon that has the lease, or 0
    position bigint     NOT NULL,
    enqueued bigint     NOT NULL,
    due      bigint     NOT NULL,
    expires  bigint     NOT NULL, -- 0 for never
    size     bigint     NOT NULL,
    state    mail_state NOT NULL,
    priority smallint   NOT NULL,
    promoted boolean    NOT NULL,
    blocks   boolean    NOT NULL, -- keeps the rest of its ordered group waiting
    pending  boolean    NOT NULL, -- another daemon has left word for the holder
    queue    text       COLLATE "C" NOT NULL,
    grp      bytea      NOT NULL,
    envelope bytea      NOT NULL
);

-- A queue goes from empty to millions between two runs of ANALYZE, and to the
-- planner all indexes of an empty table look alike. So each index has a
-- condition that only the queries meant for it state: "size <> -1" and its like
-- are always true, and only serve as such a mark.
CREATE INDEX mail_ready     ON mail (queue, grp, priority, promoted, position, id) WHERE state = 'ready' AND size <> -1;
CREATE INDEX mail_due       ON mail (queue, due, id)      WHERE state = 'scheduled' AND size <> -2;
CREATE INDEX mail_group_due ON mail (queue, grp, due, id) WHERE state = 'scheduled' AND size <> -3;
CREATE INDEX mail_listing   ON mail (queue, id)            WHERE size <> -4;
CREATE INDEX mail_age       ON mail (queue, grp, enqueued) WHERE size <> -5;
CREATE INDEX mail_expiry    ON mail (queue, expires, id)   WHERE expires <> 0 AND state <= 'scheduled';
CREATE INDEX mail_leased    ON mail (queue, grp, holder)   WHERE holder <> 0;
CREATE INDEX mail_blocking  ON mail (queue, grp)           WHERE blocks;

CREATE TABLE chunk (
    submission bigint,
    n          integer,
    checksum   integer NOT NULL, -- CRC-32C
    data       bytea   NOT NULL,
    PRIMARY KEY (submission, n)
) WITH (toast_tuple_target = 8160);

-- A body that has chunks but no mail yet.
CREATE TABLE upload (
    submission bigint PRIMARY KEY,
    holder     bigint NOT NULL
);

-- A body that several mails refer to, or have done.
CREATE TABLE shared_body (
    submission bigint  PRIMARY KEY,
    mails      integer NOT NULL,
    last_part  integer NOT NULL
);

CREATE TABLE last_value (
    id    bigint PRIMARY KEY,
    queue text   COLLATE "C" NOT NULL,
    key   bytea  NOT NULL,
    UNIQUE (queue, key)
);

CREATE TABLE idempotency (
    id    bigint NOT NULL,
    until bigint NOT NULL,
    queue text   COLLATE "C",
    key   bytea,
    PRIMARY KEY (queue, key)
);
CREATE INDEX idempotency_until ON idempotency (until);

CREATE TABLE setting (
    name  bytea PRIMARY KEY,
    value bytea NOT NULL
);

-- A row holds a run of events, and the hashes of what they can be found by.
CREATE TABLE history (
    serial  bigint    GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    written bigint    NOT NULL,
    size    integer   NOT NULL,
    terms   integer[] NOT NULL,
    events  bytea     NOT NULL
) WITH (toast_tuple_target = 8160);

-- Compression would cost more processor time than all else that a mail needs.
ALTER TABLE chunk   ALTER data   SET STORAGE EXTERNAL;
ALTER TABLE history ALTER events SET STORAGE EXTERNAL;

-- Counters. A transaction appends its differences to tally, so no writer waits
-- for another, and housekeeping folds them into lane and queue. The queue ''
-- counts the bytes of the history.
CREATE TABLE tally (
    ready      bigint   NOT NULL DEFAULT 0,
    scheduled  bigint   NOT NULL DEFAULT 0,
    leased     bigint   NOT NULL DEFAULT 0,
    held       bigint   NOT NULL DEFAULT 0,
    bytes      bigint   NOT NULL DEFAULT 0,
    blockers   bigint   NOT NULL DEFAULT 0,
    priority   smallint NOT NULL DEFAULT 0,
    promoted   boolean  NOT NULL DEFAULT false,
    queue      text     COLLATE "C" NOT NULL,
    grp        bytea    NOT NULL DEFAULT '',
    last_error text     COLLATE "C" NOT NULL DEFAULT '' -- starts with a time, so the greatest is the newest
);
CREATE TABLE lane (LIKE tally, PRIMARY KEY (queue, grp, priority, promoted)) WITH (fillfactor = 50);
CREATE TABLE queue (name text COLLATE "C" PRIMARY KEY);

CREATE VIEW lane_total AS
SELECT queue, grp, priority, promoted,
       sum(ready)::bigint AS ready, sum(scheduled)::bigint AS scheduled, sum(leased)::bigint AS leased,
       sum(held)::bigint AS held, sum(bytes)::bigint AS bytes, sum(blockers)::bigint AS blockers,
       max(last_error) AS last_error
FROM (TABLE lane UNION ALL TABLE tally
      UNION ALL SELECT 0, 0, 0, 0, 0, 0, 0::smallint, false, name, '', '' FROM queue) AS parts
GROUP BY queue, grp, priority, promoted;

-- By default vacuum waits until a fifth of a table is dead, which behind a
-- million scheduled mails is too late; it also throttles itself, may pass over
-- the indexes, and takes an exclusive lock to shrink the file.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['mail', 'chunk', 'upload', 'shared_body', 'last_value', 'idempotency', 'history', 'tally', 'lane'] LOOP
        EXECUTE format('ALTER TABLE %I SET (
            autovacuum_vacuum_scale_factor = 0.01, toast.autovacuum_vacuum_scale_factor = 0.01,
            autovacuum_vacuum_threshold = 2000,    toast.autovacuum_vacuum_threshold = 2000,
            autovacuum_vacuum_cost_delay = 0,      toast.autovacuum_vacuum_cost_delay = 0,
            vacuum_index_cleanup = on, vacuum_truncate = false)', name);
    END LOOP;
END $$;
