-- Bundles. A work's record may now make or place one, which an earlier hub would drop.

-- +goose Up
-- The works that have a bundle, or are making one.
CREATE TABLE bundles (
    id     TEXT COLLATE "C" PRIMARY KEY, -- its work's
    key_id TEXT COLLATE "C" NOT NULL,
    name   TEXT COLLATE "C" NOT NULL -- '' if it has none
);
CREATE INDEX bundles_by_key ON bundles (key_id, id);
CREATE INDEX bundles_by_name ON bundles (key_id, name);

-- The open works that place a bundle.
CREATE TABLE placements (
    id        TEXT COLLATE "C" PRIMARY KEY, -- its work's
    bundle_id TEXT COLLATE "C" NOT NULL
);
CREATE INDEX placements_by_bundle ON placements (bundle_id);
