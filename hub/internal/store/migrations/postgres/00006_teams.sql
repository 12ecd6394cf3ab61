-- Audit records, and keys for teams. A key's record may now have limits and a creator, a provider's a cordon or a
-- hold, and a work's a limit on its paths. An earlier hub would drop them.

-- +goose Up
ALTER TABLE keys ADD COLUMN creator TEXT COLLATE "C" NOT NULL DEFAULT ''; -- the key that made it
ALTER TABLE keys ADD COLUMN subject TEXT COLLATE "C" NOT NULL DEFAULT ''; -- the OIDC subject that it was given to
ALTER TABLE keys ADD COLUMN used BIGINT NOT NULL DEFAULT 0; -- when it was last used
ALTER TABLE keys ADD COLUMN disposable BIGINT NOT NULL DEFAULT 0; -- from when it can be deleted; 0 for never
CREATE INDEX keys_by_creator ON keys (creator);
CREATE INDEX keys_disposable ON keys (disposable) WHERE disposable > 0;

-- A record has one row for each path that it covers, or one row if it covers none. Only the row whose part is 0 has
-- the record itself and its counts.
CREATE TABLE audit (
    id        TEXT COLLATE "C" NOT NULL, -- it sorts by time
    part      BIGINT NOT NULL,
    event     TEXT COLLATE "C" NOT NULL,
    class     BIGINT NOT NULL,
    key_id    TEXT COLLATE "C" NOT NULL,
    sandbox   TEXT COLLATE "C" NOT NULL,
    provider  TEXT COLLATE "C" NOT NULL,
    cover     TEXT COLLATE "C" NOT NULL,
    calls     BIGINT NOT NULL,
    failures  BIGINT NOT NULL,
    bytes_in  BIGINT NOT NULL,
    bytes_out BIGINT NOT NULL,
    record    TEXT NOT NULL,
    PRIMARY KEY (id, part)
);
CREATE INDEX audit_by_key ON audit (key_id, class, id);
CREATE INDEX audit_by_cover ON audit (cover, id);
