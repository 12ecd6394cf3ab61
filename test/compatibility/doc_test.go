// Package compatibility tests today's code against earlier releases. The formats_*_test.go files open samples of
// what each release stored. The files with the build tag "releases" build each release from the git history and
// run it with today's programs, so they need a clone that has the releases' commits.
package compatibility
