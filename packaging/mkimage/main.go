// Command mkimage writes a container image that holds one static program and Mozilla's CA roots. It needs no container
// engine, and the same input gives the same bytes. packaging/images.sh runs it.
//
// It is a module of its own, so that its dependencies stay out of the programs that are shipped.
package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"time"
)

func main() {
	var spec imageSpec
	flag.StringVar(&spec.program, "program", "", "the program's name")
	flag.StringVar(&spec.version, "version", "", "the program's version")
	flag.StringVar(&spec.user, "user", "", "the UID:GID that runs the program")
	created := flag.Int64("created", 0, "the time of the image and its files, in seconds since 1970")
	output := flag.String("output", "", "the OCI archive to write")
	flag.Parse()
	spec.created = time.Unix(*created, 0).UTC()
	if spec.program == "" || spec.version == "" || spec.user == "" || *output == "" || flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: mkimage -program NAME -version V -user UID:GID -output FILE ARCH=BINARY...")
		os.Exit(2)
	}
	if err := run(spec, flag.Args(), *output); err != nil {
		fmt.Fprintln(os.Stderr, "mkimage:", err)
		os.Exit(1)
	}
}

func run(spec imageSpec, args []string, output string) error {
	for _, arg := range args {
		arch, path, ok := strings.Cut(arg, "=")
		if !ok {
			return fmt.Errorf("%q is not ARCH=BINARY", arg)
		}
		spec.binaries = append(spec.binaries, binary{arch: arch, path: path})
	}
	index, err := spec.index()
	if err != nil {
		return err
	}
	return writeArchive(output, index, spec)
}
