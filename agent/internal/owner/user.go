// Package owner works out who should own the files that are copied into a container. [Lookup] turns the container's
// user into the guest's numeric ids, and userns.go finds the maps between the guest's ids and the host's.
package owner

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

// ReadEtc returns the guest's /etc/passwd or /etc/group, given "passwd" or "group". It fails with
// [container.ErrNoLayers] if the root filesystem cannot be read at all.
type ReadEtc func(file string) (string, error)

// User is the result of a [Lookup].
type User struct {
	Owner copywork.Owner
	// Warning, unless empty, says which part of Owner is assumed, and why.
	Warning string
}

// Lookup resolves a container's USER[:GROUP] as its runtime does. A user without a group gets the group of its
// passwd entry, or group 0 if it has no entry. containerName is for error messages.
func Lookup(containerName, userAndGroup string, readEtc ReadEtc) (User, error) {
	name, group, _ := strings.Cut(userAndGroup, ":")
	uid, numeric := parseID(cmp.Or(name, "0"))
	user := User{Owner: copywork.Owner{UID: uid}}
	var err error
	needsPasswd := name != "" && (!numeric || group == "")
	if needsPasswd {
		user, err = lookupUser(name, readEtc)
		if err != nil {
			return user, errLookup(containerName, "user", name, err)
		}
	}
	if group != "" {
		user.Owner.GID, err = lookupGroup(group, readEtc)
		if err != nil {
			return user, errLookup(containerName, "group", group, err)
		}
	}
	return user, nil
}

// These are the fields of a line in /etc/passwd. A line in /etc/group has its name and id in the same places.
const nameField, idField, gidField = 0, 2, 3

// lookupUser finds a user by name or by number. If /etc/passwd cannot be read, root is taken to be 0:0, as in every
// usual image, and any other number gets group 0 with a warning.
func lookupUser(name string, readEtc ReadEtc) (User, error) {
	uid, numeric := parseID(name)
	field := nameField
	if numeric {
		field = idField
	}
	entry, err := findEntry(readEtc, "passwd", field, name)
	if err == nil {
		uid, _ = parseID(entry[idField])
		gid, _ := parseID(entry[gidField])
		return User{Owner: copywork.Owner{UID: uid, GID: gid}}, nil
	}
	isRoot := name == "root" || name == "0"
	if isRoot && errors.Is(err, container.ErrNoLayers) {
		return User{}, nil
	}
	if !numeric || transient.Is(err) {
		return User{}, err
	}
	user := User{Owner: copywork.Owner{UID: uid}}
	if !errors.Is(err, errNoEntry) && !errors.Is(err, fs.ErrNotExist) {
		user.Warning = fmt.Sprintf("group 0 was assumed for the user %d, because /etc/passwd cannot be read: %v. "+
			"To choose the group, pass --owner, or give the container a user of the form UID:GID.", uid, err)
	}
	return user, nil
}

func lookupGroup(name string, readEtc ReadEtc) (uint32, error) {
	if gid, numeric := parseID(name); numeric {
		return gid, nil
	}
	entry, err := findEntry(readEtc, "group", nameField, name)
	if name == "root" && errors.Is(err, container.ErrNoLayers) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	gid, _ := parseID(entry[idField])
	return gid, nil
}

var errNoEntry = errors.New("has no such entry")

// findEntry returns the fields of the first well-formed line of /etc/passwd or /etc/group that has value in field.
func findEntry(readEtc ReadEtc, file string, field int, value string) ([]string, error) {
	text, err := readEtc(file)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) <= gidField || !hasValue(fields, field, value) {
			continue
		}
		_, hasID := parseID(fields[idField])
		_, hasGID := parseID(fields[gidField])
		if hasID && (hasGID || file == "group") {
			return fields, nil
		}
	}
	return nil, fmt.Errorf("its /etc/%s %w", file, errNoEntry)
}

// hasValue compares an id as a number, so that leading zeros do not count, and a name as text.
func hasValue(fields []string, field int, value string) bool {
	if field == idField {
		return strings.TrimLeft(fields[field], "0") == strings.TrimLeft(value, "0")
	}
	return fields[field] == value
}

func parseID(s string) (id uint32, numeric bool) {
	n, err := strconv.ParseUint(s, 10, 31)
	return uint32(n), err == nil
}

func errLookup(containerName, what, name string, why error) error {
	doing := fmt.Sprintf("cannot look up the %s %q of the container %s", what, name, containerName)
	if transient.Is(why) {
		return copywork.AsError(why).Within(doing)
	}
	code := copywork.InvalidRequest
	if errors.Is(why, container.ErrNoLayers) {
		code = copywork.NotRunning
	}
	return copywork.Errorf(code, "%s: %v", doing, why).
		WithRemedy("Name the owner with --owner UID:GID, or give the container a numeric user.")
}
