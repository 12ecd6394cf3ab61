//go:build linux

package guestfs

import (
	"cmp"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit/hostile"
)

// answers says how an operation ends on each kind of tree. Nil is success.
type answers struct{ link, special, mount, leased, hardLink error }

func (a answers) on(tree hostile.Tree) error {
	return map[hostile.Kind]error{
		hostile.Link: a.link, hostile.Special: a.special, hostile.Mount: a.mount, hostile.Leased: a.leased,
		hostile.HardLink: a.hardLink,
	}[tree.Kind]
}

var (
	asDir      = answers{ErrSymlink, unix.ENOTDIR, ErrMount, unix.ENOTDIR, unix.ENOTDIR}
	asItself   = answers{mount: ErrMount}
	asNewName  = answers{unix.EEXIST, unix.EEXIST, unix.EEXIST, unix.EEXIST, unix.EEXIST}
	asNotADir  = answers{unix.ENOTDIR, unix.ENOTDIR, ErrMount, unix.ENOTDIR, unix.ENOTDIR}
	loudAttr   = Attr{Mode: 0o777, ModTime: time.Unix(1, 0), Chown: os.Geteuid() == 0, UID: 4242, GID: 4242}
	errAnyFail = errors.New("any refusal")
)

// An operation uses one method on name, and then does its worst with what that
// returns. The directory also holds the regular file "other".
type operation struct {
	name string // starts with the method's
	want answers
	do   func(d *Dir, name string) error
}

var operations = []operation{
	{"OpenDir", asDir, func(d *Dir, name string) error { return ransack(d.OpenDir(name)) }},
	{"OpenMount", asNotADir, func(d *Dir, name string) error { return ransack(d.OpenMount(name, admitOnlyOwn(d))) }},
	{"Open", answers{ErrSymlink, ErrNotRegular, ErrMount, ErrLeased, nil}, read},
	{"Lstat", asItself, func(d *Dir, name string) error { _, err := d.Lstat(name); return err }},
	{
		"Readlink",
		answers{nil, unix.EINVAL, ErrMount, unix.EINVAL, unix.EINVAL},
		func(d *Dir, name string) error { _, err := d.Readlink(name); return err },
	},
	{
		"ReadlinkInfo",
		answers{nil, unix.EINVAL, ErrMount, unix.EINVAL, unix.EINVAL},
		func(d *Dir, name string) error { _, _, err := d.ReadlinkInfo(name); return err },
	},
	{
		"Create",
		answers{unix.EEXIST, unix.EEXIST, errAnyFail, unix.EEXIST, unix.EEXIST},
		func(d *Dir, name string) error { return scribble(d.Create(name)) },
	},
	{
		"CreateMode",
		answers{unix.EEXIST, unix.EEXIST, errAnyFail, unix.EEXIST, unix.EEXIST},
		func(d *Dir, name string) error {
			return scribble(d.CreateMode(name, 0o777))
		},
	},
	{"Resume", answers{mount: errAnyFail}, replaceAndResume},
	{"MkdirMode", asNewName, func(d *Dir, name string) error { return d.MkdirMode(name, 0o777) }},
	{"Draft", asNewName, func(d *Dir, name string) error { return scribble(d.Draft(name)) }},
	{"Mkdir", asNewName, (*Dir).Mkdir},
	{"Symlink", asNewName, func(d *Dir, name string) error { return d.Symlink("file", name, loudAttr) }},
	{"Unlock", asNotADir, (*Dir).Unlock},
	{
		"Link from",
		answers{link: ErrSymlink, special: ErrNotRegular, mount: ErrMount},
		func(d *Dir, name string) error { return d.Link(name, d, "linked") },
	},
	{"Link to", asNewName, func(d *Dir, name string) error { return d.Link("other", d, name) }},
	{"Rename from", asItself, func(d *Dir, name string) error { return d.Rename(name, d, "renamed", NoReplace) }},
	{"Rename to", asNewName, func(d *Dir, name string) error { return d.Rename("other", d, name, NoReplace) }},
	{
		"Rename over",
		answers{mount: errAnyFail},
		func(d *Dir, name string) error { return d.Rename("other", d, name, Overwrite) },
	},
	{"Rename exchanging", asItself, func(d *Dir, name string) error { return d.Rename("other", d, name, Exchange) }},
	{"Remove", answers{mount: errAnyFail}, (*Dir).Remove},
	{"RemoveDir", answers{unix.ENOTDIR, unix.ENOTDIR, errAnyFail, unix.ENOTDIR, unix.ENOTDIR}, (*Dir).RemoveDir},
}

// openChildRoot is apart because it accepts a mount.
var openChildRoot = operation{
	"OpenChildRoot", answers{unix.ENOTDIR, unix.ENOTDIR, nil, unix.ENOTDIR, unix.ENOTDIR},
	func(d *Dir, name string) error { return ransack(d.OpenChildRoot(name)) },
}

// admitOnlyOwn refuses every mount but the one that d is on.
func admitOnlyOwn(d *Dir) func(Mount) error {
	var own unix.Statx_t
	err := unix.Statx(d.fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &own)
	return func(found Mount) error {
		if found.ID != own.Mnt_id {
			return ErrMount
		}
		return err
	}
}

// nameless lists the methods that take no name. ransack calls them all.
var nameless = []string{
	"Close",
	"DefaultACL",
	"EachName",
	"HadIdentity",
	"Identity",
	"IsSetgid",
	"Names",
	"Reopen",
	"SetAttr",
	"SetDefaultACL",
	"SetView",
	"Space",
	"Stat",
	"Sync",
	"SyncAll",
	"View",
	"Watch",
}

func ransack(d *Dir, err error) error {
	if err != nil {
		return err
	}
	d.SetView(View{})
	again, err := d.Reopen()
	if err == nil {
		err = again.Close()
	}
	for _, listErr := range d.Names() {
		err = cmp.Or(err, listErr)
	}
	err = cmp.Or(err, d.EachName(func(string, bool) bool { return true }))
	identity, idErr := d.Identity()
	_, hadErr := d.HadIdentity(identity)
	_, _, spaceErr := d.Space()
	_, statErr := d.Stat()
	_, setgidErr := d.IsSetgid()
	acl, aclErr := d.DefaultACL()
	return errors.Join(
		err,
		idErr,
		hadErr,
		spaceErr,
		statErr,
		setgidErr,
		aclErr,
		d.SetDefaultACL(acl),
		d.SetAttr(loudAttr),
		d.Sync(),
		watchBriefly(d),
		d.Close(),
	)
}

// sharedInotify is never closed, because the kernel takes milliseconds to close an instance that has had a watch.
var sharedInotify = sync.OnceValues(func() (int, error) { return unix.InotifyInit1(unix.IN_CLOEXEC) })

func watchBriefly(d *Dir) error {
	inotify, err := sharedInotify()
	if err != nil {
		return err
	}
	watch, err := d.Watch(inotify, unix.IN_CREATE)
	_, _ = unix.InotifyRmWatch(inotify, uint32(watch)) // A parallel test of the same directory may have removed it.
	return err
}

func read(d *Dir, name string) error {
	r, _, err := d.Open(name)
	if err != nil {
		return err
	}
	_, err = r.ReadAt(make([]byte, 1), 0)
	return errors.Join(err, r.Close())
}

func replaceAndResume(d *Dir, name string) error {
	if err := d.Remove(name); err != nil {
		return err
	}
	w, err := d.Create(name)
	if err != nil {
		return err
	}
	if err := errors.Join(w.Suspend(), d.Resume(w)); err != nil {
		return err
	}
	return errors.Join(w.SetAttr(loudAttr), w.Close())
}

func scribble(w *Writer, err error) error {
	if err != nil {
		return err
	}
	_, err = w.WriteAt([]byte("scribble"), 0)
	return errors.Join(err, w.Truncate(3), w.Link(), w.SetAttr(loudAttr), w.Close())
}

func TestEveryMethodIsInTheTable(t *testing.T) {
	all := append(slices.Clone(operations), openChildRoot)
	for method := range reflect.TypeFor[*Dir]().Methods() {
		listed := slices.ContainsFunc(all, func(op operation) bool { return strings.Fields(op.name)[0] == method.Name })
		takesName := slices.Contains(slices.Collect(method.Type.Ins()), reflect.TypeFor[string]()) &&
			method.Name != "HadIdentity" // its string is only compared
		if !listed && (takesName || !slices.Contains(nameless, method.Name)) {
			t.Errorf("Dir.%s meets no hostile tree; add it to operations", method.Name)
		}
	}
}
