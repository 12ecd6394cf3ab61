package source

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// maxAccounts bounds a guest's passwd or group file.
const maxAccounts = 1 << 20

// user resolves the container's USER[:GROUP] as its runtime does: a user without a
// group has that of its passwd entry, or root's if it has no entry.
func (c *container) user() (copywork.Owner, error) {
	user, group, _ := strings.Cut(c.info.Config.User, ":")
	uid, numeric := parseID(cmp.Or(user, "0"))
	owner := copywork.Owner{UID: uid}
	var err error
	if user != "" && (!numeric || group == "") {
		if owner, err = c.passwdEntry(user); err != nil {
			return owner, c.errNoOwner("user", user, err)
		}
	}
	if group != "" {
		if owner.GID, err = c.groupID(group); err != nil {
			return owner, c.errNoOwner("group", group, err)
		}
	}
	return owner, nil
}

// The fields of a line in /etc/passwd. A line in /etc/group has its id in the same place.
const nameField, idField, gidField = 0, 2, 3

// passwdEntry looks a user up by name or number. If the file cannot be read, root is 0:0, as in every
// usual image, and another number gets group 0 with a warning.
func (c *container) passwdEntry(user string) (copywork.Owner, error) {
	uid, numeric := parseID(user)
	field := nameField
	if numeric {
		field = idField
	}
	fields, err := c.account("passwd", func(fields []string) bool { return fields[field] == user })
	switch {
	case err == nil:
		uid, _ = parseID(fields[idField])
		gid, _ := parseID(fields[gidField])
		return copywork.Owner{UID: uid, GID: gid}, nil
	case (user == "root" || user == "0") && errors.Is(err, errNoLayers):
		return copywork.Owner{}, nil
	case !numeric || transient.Is(err):
		return copywork.Owner{}, err
	case !errors.Is(err, errNoEntry) && !errors.Is(err, fs.ErrNotExist):
		c.OwnerWarning = fmt.Sprintf("group 0 was assumed for the user %d, because /etc/passwd cannot be read: %v. "+
			"To choose the group, pass --owner, or give the container a user of the form UID:GID.", uid, err)
	}
	return copywork.Owner{UID: uid}, nil
}

func (c *container) groupID(group string) (uint32, error) {
	if gid, numeric := parseID(group); numeric {
		return gid, nil
	}
	fields, err := c.account("group", func(fields []string) bool { return fields[nameField] == group })
	if group == "root" && errors.Is(err, errNoLayers) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	gid, _ := parseID(fields[idField])
	return gid, nil
}

func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 31)
	return uint32(id), err == nil
}

var errNoEntry = errors.New("has no such entry")

func (c *container) errNoOwner(what, name string, why error) error {
	doing := fmt.Sprintf("cannot look up the %s %q of the container %s", what, name, c.Name)
	if transient.Is(why) {
		return copywork.AsError(why).Within(doing)
	}
	code := copywork.InvalidRequest
	if errors.Is(why, errNoLayers) {
		code = copywork.NotRunning
	}
	return copywork.Errorf(code, "%s: %v", doing, why).
		WithRemedy("Name the owner with --owner UID:GID, or give the container a numeric user.")
}

// account returns the first well-formed line of /etc/passwd or /etc/group that matches.
func (c *container) account(file string, matches func(fields []string) bool) ([]string, error) {
	text, err := c.readEtc(file)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 4 || !matches(fields) {
			continue
		}
		_, hasID := parseID(fields[idField])
		if _, hasGroup := parseID(fields[gidField]); hasID && (hasGroup || file == "group") {
			return fields, nil
		}
	}
	return nil, fmt.Errorf("its /etc/%s %w", file, errNoEntry)
}

// readEtc reads from the root filesystem. Without one, or where the engine has
// mounted a file over the image's, it reads from the top layer that has the file.
func (c *container) readEtc(file string) (string, error) {
	read := func(root *guestfs.Dir) (string, error) {
		etc, err := root.OpenDir("etc")
		if err != nil {
			return "", err
		}
		defer etc.Close()
		return readFileIn(etc, file, maxAccounts)
	}
	if c.Root != nil {
		if text, err := read(c.Root); !errors.Is(err, guestfs.ErrMount) || len(c.layers.dirs) == 0 {
			return text, err
		}
	}
	return c.layers.read(read)
}

func readFileIn(dir *guestfs.Dir, name string, limit int64) (string, error) {
	file, info, err := dir.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info.Size > limit {
		return "", copywork.Errorf(copywork.LimitExceeded, "its file %s is larger than the limit of %d bytes", name, limit)
	}
	data, err := io.ReadAll(io.NewSectionReader(file, 0, info.Size))
	return string(data), err
}
