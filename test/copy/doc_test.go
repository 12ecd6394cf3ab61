// Package copy tests cp, stage and collect: where files land, which metadata they keep, and what is skipped or
// refused. Start with roundtrip_test.go; fixture_test.go runs one check in both directions.
package copy
