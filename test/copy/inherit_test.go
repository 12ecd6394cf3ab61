package copy

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

const (
	defaultACL = "system.posix_acl_default"
	accessACL  = "system.posix_acl_access"
	// aclNamedUser is the tag of an ACL's entry for one user.
	aclNamedUser = 2
)

// shareWith gives dir a default ACL that lets one more user read what is made in it.
func (s workspace) shareWith(uid uint32, dir ...string) {
	s.Helper()
	const version, noID = 2, math.MaxUint32
	acl := binary.LittleEndian.AppendUint32(nil, version)
	for _, entry := range [][3]uint32{{1, 7, noID}, {aclNamedUser, 5, uid}, {4, 5, noID}, {16, 5, noID}, {32, 0, noID}} {
		acl = binary.LittleEndian.AppendUint16(acl, uint16(entry[0]))
		acl = binary.LittleEndian.AppendUint16(acl, uint16(entry[1]))
		acl = binary.LittleEndian.AppendUint32(acl, entry[2])
	}
	err := unix.Setxattr(filepath.Join(dir...), defaultACL, acl, 0)
	if errors.Is(err, unix.EOPNOTSUPP) {
		testkit.Lacks(s, "it needs a filesystem with ACLs")
	}
	s.Must(err)
}

// sharedWith returns the users whom an ACL of path names.
func (s workspace) sharedWith(attribute string, path ...string) (uids []uint32) {
	s.Helper()
	acl := make([]byte, 1024)
	size, err := unix.Getxattr(filepath.Join(path...), attribute, acl)
	if errors.Is(err, unix.ENODATA) {
		return nil
	}
	s.Must(err)
	for entry := range slices.Chunk(acl[4:size], 8) {
		if binary.LittleEndian.Uint16(entry) == aclNamedUser {
			uids = append(uids, binary.LittleEndian.Uint32(entry[4:]))
		}
	}
	return uids
}

// merge runs a command that merges the directory "tree" into its namesake.
func (t transfer) merge(command string) {
	t.Helper()
	args := t.cpArgs([]string{"tree/.", "tree"})
	args[0] = command
	t.Sluice(args...).OK()
}

func TestANewEntryInheritsFromTheDirectoryInWhichItLands(t *testing.T) {
	r := start(t, rig.Options{})
	const ofTop, ofSub = 4001, 4002
	for _, command := range []string{"cp", "sync"} {
		for name, c := range map[string]struct{ top, sub []uint32 }{
			"only the top has an ACL": {top: []uint32{ofTop}},
			"only sub has an ACL":     {sub: []uint32{ofSub}},
			"both have one":           {top: []uint32{ofTop}, sub: []uint32{ofSub}},
		} {
			bothWays(r, command+"/"+name, func(t transfer) {
				treetest.Plant(t, t.src, "tree/file=F", "tree/fresh/file=F", "tree/sub/key=K", "tree/sub/fresh/key=K")
				treetest.Plant(t, t.dst, "tree/sub/")
				for dir, uids := range map[string][]uint32{"tree": c.top, "tree/sub": c.sub} {
					for _, uid := range uids {
						t.shareWith(uid, t.dst, dir)
					}
				}
				t.merge(command)
				for path, want := range map[string][]uint32{
					"file": c.top, "fresh/file": c.top, "sub/key": c.sub, "sub/fresh": c.sub, "sub/fresh/key": c.sub,
				} {
					if got := t.sharedWith(accessACL, t.dst, "tree", path); !slices.Equal(got, want) {
						t.Errorf("%s is shared with %v, want %v", path, got, want)
					}
				}
				if got := t.sharedWith(defaultACL, t.dst, "tree/sub/fresh"); !slices.Equal(got, c.sub) {
					t.Errorf("sub/fresh passes on %v, want %v", got, c.sub)
				}
			})
		}
	}
}

func TestALocalEntryGetsTheGroupOfTheSetgidDirectoryInWhichItLands(t *testing.T) {
	testkit.NeedRoot(t)
	transfer := newWorkspace(t, start(t, rig.Options{})).outward()
	treetest.Plant(t, transfer.src, "tree/file=F", "tree/team/file=F", "tree/team/fresh/file=F", "tree/plain/file=F")
	treetest.Plant(t, transfer.dst, "tree/team/", "tree/plain/")
	for dir, gid := range map[string]int{"tree": 4001, "tree/team": 4002} {
		dir = filepath.Join(transfer.dst, dir)
		transfer.Must(errors.Join(os.Chown(dir, 0, gid), os.Chmod(dir, 0o755|fs.ModeSetgid)))
	}
	transfer.merge("cp")
	for path, want := range map[string]uint32{"file": 4001, "team/file": 4002, "team/fresh/file": 4002, "plain/file": 0} {
		if got := transfer.Stat(transfer.dst, "tree", path).Gid; got != want {
			t.Errorf("%s has the group %d, want %d", path, got, want)
		}
	}
}
