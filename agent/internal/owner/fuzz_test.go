package owner

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/copywork"
)

// FuzzLookup compares Lookup with a model that first reads a guest's passwd and group files into tables.
func FuzzLookup(f *testing.F) {
	const passwd = "root:x:0:0::/root:/bin/sh\nbad:x:-1:1\napp:x:1000:100\r\napp:x:1001:101\nold:x:007:8\n"
	const group = "staff:x:50:app\nstaff:x:51:\nhuge:x:4294967295:\n"
	for _, user := range []string{"", "app", "app:staff", "1000", "2000", "2000:7", ":staff", "bad", "0:huge", "7", "01000"} {
		f.Add(user, passwd, group)
	}
	f.Fuzz(func(t *testing.T, user, passwd, group string) {
		files := map[string]string{"passwd": passwd, "group": group}
		got, err := Lookup("box", user, func(file string) (string, error) { return files[file], nil })
		want, found := lookupPlainly(user, passwd, group)
		if found != (err == nil) || found && got != (User{Owner: want}) {
			t.Errorf("%q is %+v with the error %v, want %+v", user, got, err, want)
		}
	})
}

var (
	passwdLine = regexp.MustCompile(`^([^:]*):[^:]*:(\d+):(\d+)(?::|$)`)
	groupLine  = regexp.MustCompile(`^([^:]*):[^:]*:(\d+)():`)
	digits     = regexp.MustCompile(`^\d+$`)
)

func plainID(text string) (id uint32, isID bool) {
	n, err := strconv.Atoi(text)
	return uint32(n), digits.MatchString(text) && err == nil && n <= math.MaxInt32
}

// readTables returns the ids in the first valid line for each name, and for each id.
func readTables(text string, syntax *regexp.Regexp) (byName map[string][2]uint32, byID map[uint32][2]uint32) {
	byName = map[string][2]uint32{}
	byID = map[uint32][2]uint32{}

	for _, line := range slices.Backward(strings.Split(text, "\n")) {
		fields := syntax.FindStringSubmatch(strings.TrimSpace(line))
		if fields == nil {
			continue
		}
		id, hasID := plainID(fields[2])
		gid, hasGID := plainID("0" + fields[3])
		if hasID && hasGID {
			byName[fields[1]] = [2]uint32{id, gid}
			byID[id] = [2]uint32{id, gid}
		}
	}
	return byName, byID
}

func lookupPlainly(userAndGroup, passwd, group string) (owner copywork.Owner, found bool) {
	usersByName, usersByID := readTables(passwd, passwdLine)
	groupsByName, _ := readTables(group, groupLine)
	userName, groupName, _ := strings.Cut(userAndGroup, ":")
	if uid, isID := plainID(userName); isID {
		owner = copywork.Owner{UID: uid, GID: usersByID[uid][1]}
	} else if userName != "" {
		ids, found := usersByName[userName]
		if !found {
			return owner, false
		}
		owner = copywork.Owner{UID: ids[0], GID: ids[1]}
	}
	if gid, isID := plainID(groupName); isID {
		owner.GID = gid
	} else if groupName != "" {
		ids, found := groupsByName[groupName]
		if !found {
			return owner, false
		}
		owner.GID = ids[0]
	}
	return owner, true
}
