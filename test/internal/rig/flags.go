package rig

import (
	"flag"
	"strconv"
)

// DefaultParallel lets a suite run n tests at once instead of one for each core, which suits tests that mostly
// wait. Call it in TestMain. The flag -parallel overrides it.
func DefaultParallel(n int) { setDefault("test.parallel", strconv.Itoa(n)) }

// DefaultPropertyChecks makes a suite's property tests try the same n cases on every run. Call it in TestMain.
// The flags -rapid.seed and -rapid.checks override it.
func DefaultPropertyChecks(n int) {
	setDefault("rapid.seed", "1")
	setDefault("rapid.checks", strconv.Itoa(n))
	setDefault("rapid.nofailfile", "true")
}

// setDefault sets a flag before the command line is parsed.
func setDefault(name, value string) {
	if err := flag.Set(name, value); err != nil {
		panic(err)
	}
}
