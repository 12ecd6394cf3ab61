#!/bin/sh
# Runs every fuzz target in turn. Usage: fuzz.sh TIME_FOR_EACH
set -eu
for package in $(go list ./...); do
	for target in $(go test -list '^Fuzz' "$package" | grep '^Fuzz' || true); do
		# By default, Go spends up to a minute on shortening each input that reaches new code.
		go test -run '^$' -fuzz "^$target\$" -fuzztime "$1" -fuzzminimizetime 20x "$package"
	done
done
