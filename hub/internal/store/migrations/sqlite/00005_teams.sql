-- Audit records, and keys for teams. A key's record may now have limits and a creator, a provider's a cordon or a
-- hold, and a work's a limit on its paths. An earlier hub would drop them.

-- +goose Up
ALTER TABLE keys ADD COLUMN creator TEXT NOT NULL DEFAULT ''; -- the key that made it
ALTER TABLE keys ADD COLUMN subject TEXT NOT NULL DEFAULT ''; -- the OIDC subject that it was given to
ALTER TABLE keys ADD COLUMN used INTEGER NOT NULL DEFAULT 0; -- when it was last used
ALTER TABLE keys ADD COLUMN disposable INTEGER NOT NULL DEFAULT 0; -- from when it can be deleted; 0 for never
CREATE INDEX keys_by_creator ON keys (creator);
CREATE INDEX keys_disposable ON keys (disposable) WHERE disposable > 0;

-- A record has one row for each path that it covers, or one row if it covers none. Only the row whose part is 0 has
-- the record itself and its counts.
CREATE TABLE audit (
    id        TEXT NOT NULL, -- it sorts by time
    part      INTEGER NOT NULL,
    event     TEXT NOT NULL,
    class     INTEGER NOT NULL,
    key_id    TEXT NOT NULL,
    sandbox   TEXT NOT NULL,
    provider  TEXT NOT NULL,
    cover     TEXT NOT NULL,
    calls     INTEGER NOT NULL,
    failures  INTEGER NOT NULL,
    bytes_in  INTEGER NOT NULL,
    bytes_out INTEGER NOT NULL,
    record    TEXT NOT NULL,
    PRIMARY KEY (id, part)
) STRICT;
CREATE INDEX audit_by_key ON audit (key_id, class, id);
CREATE INDEX audit_by_cover ON audit (cover, id);
