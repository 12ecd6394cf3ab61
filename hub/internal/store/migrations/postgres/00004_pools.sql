-- Pools. A provider's record and a join token's may now name one, which an earlier hub would drop.

-- +goose Up
-- The names that pools have. No provider can take one of them.
CREATE TABLE pools (
    id TEXT COLLATE "C" PRIMARY KEY
);

ALTER TABLE providers ADD COLUMN pool TEXT COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX providers_by_pool ON providers (pool, id);

-- The names of sandboxes that each provider of a pool has last reported.
CREATE TABLE hints (
    sandbox  TEXT COLLATE "C" NOT NULL,
    provider TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (sandbox, provider)
);
CREATE INDEX hints_by_provider ON hints (provider);
