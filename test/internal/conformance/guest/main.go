// Guest is what the tests run inside containers. It needs no shell and no libc.
package main

import (
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

func main() {
	switch args := os.Args[2:]; os.Args[1] {
	case "idle":
		idle()
	case "as":
		// This runs the program again, under the name that is the first argument.
		check(syscall.Exec(os.Args[0], args, os.Environ()))
	case "chroot":
		check(syscall.Chroot(args[0]))
		idle()
	case "fuse":
		// The mount's server is this process, which never reads a request.
		device, err := unix.Open("/dev/fuse", unix.O_RDWR, 0)
		check(err)
		for _, path := range args {
			check(unix.Mount("silent", path, "fuse", 0,
				fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device)))
		}
		idle()
	case "swap":
		swap(args[0], args[1])
	}
}

func idle() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	fmt.Println("ready")
	<-stop
}

// swap keeps exchanging dir/dir, and the file in it, with links to the same names in
// host, until the file "stop" appears.
func swap(dir, host string) {
	check(os.Chdir(dir))
	check(os.Symlink(host, "link-to-dir"))
	check(os.Symlink(host+"/file", "link-to-file"))
	inner, err := unix.Open("dir/dir", unix.O_PATH, 0)
	check(err)
	fmt.Println("ready")
	for unix.Access("stop", unix.F_OK) != nil {
		for range 2 {
			_ = unix.Renameat2(unix.AT_FDCWD, "link-to-dir", unix.AT_FDCWD, "dir/dir", unix.RENAME_EXCHANGE)
		}
		for range 2 {
			_ = unix.Renameat2(unix.AT_FDCWD, "link-to-file", inner, "file", unix.RENAME_EXCHANGE)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
