-- The receipts of live reads are rows of work whose seq is -2. Each key keeps only its newest.
-- A work's request may now have a condition, or follow links. An earlier hub would drop both.

-- +goose Up
CREATE INDEX work_live ON work (key_id, id) WHERE seq = -2;

-- The version of these tables that a replica knows. One that is still running version 2 gets the default.
ALTER TABLE replicas ADD COLUMN format BIGINT NOT NULL DEFAULT 2;
