// Package guestfs gives confined access to a directory tree that hostile code
// owns and may change at any moment. It needs Linux 5.8 or later, and /proc.
//
// Every operation takes a [Dir] and one name in it. Whatever the guest does,
// and whenever:
//
//   - a name with a slash or NUL, ".", and ".." are refused ([ErrName]);
//   - no symlink is followed, magic links included ([ErrSymlink]);
//   - no other mount is entered ([ErrMount]), except by [Dir.OpenMount];
//   - nothing but a regular file or directory is opened ([ErrNotRegular]);
//   - no call waits on a file lease ([ErrLeased]);
//   - no file but one that a [Writer] made is written to, or has its owner, mode
//     or times changed, since any other may be a hard link to a host file.
//
// The limits: a guest can move, alter or remove its own files, those made here
// included, and a Dir follows its directory when the guest moves it. A host
// file that is hard-linked into the tree is readable like any other. If the
// root itself is on a filesystem that stalls, calls stall with it.
package guestfs
