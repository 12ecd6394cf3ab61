package owner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// ProcessIDs returns the user and group maps of a process's user namespace.
func ProcessIDs(p *proc.Process) (view guestfs.View, err error) {
	uids, uidErr := p.Read("uid_map")
	gids, gidErr := p.Read("gid_map")
	if err := errors.Join(uidErr, gidErr); err != nil {
		return view, err
	}
	view.UIDs, uidErr = ParseIDMap(strings.Split(strings.TrimSpace(uids), "\n"), "%d %d %d")
	view.GIDs, gidErr = ParseIDMap(strings.Split(strings.TrimSpace(gids), "\n"), "%d %d %d")
	return view, errors.Join(uidErr, gidErr)
}

// ParseIDMap scans each range with format, which must yield the first guest id, the first host id and the count.
// It returns nil if there are no ranges.
func ParseIDMap(ranges []string, format string) (guestfs.IDMap, error) {
	var m guestfs.IDMap
	for _, text := range ranges {
		var r guestfs.IDRange
		if _, err := fmt.Sscanf(text, format, &r.Guest, &r.Host, &r.Count); err != nil {
			return nil, fmt.Errorf("%q is not a valid range of ids for a user namespace", text)
		}
		m = append(m, r)
	}
	return m, nil
}

// Nest returns the map from the ids of a user namespace to the host's, when that namespace lies inside another.
// inner leads to the ids of the outer namespace, and outer leads from those to the host's.
func Nest(inner, outer guestfs.IDMap) guestfs.IDMap {
	if inner == nil {
		return outer
	}
	if outer == nil {
		return inner
	}
	combined := guestfs.IDMap{}
	for _, in := range inner {
		for _, out := range outer {
			// first and end delimit the overlap of the two ranges, in the ids of the outer namespace.
			first := max(in.Host, out.Guest)
			end := min(uint64(in.Host)+uint64(in.Count), uint64(out.Guest)+uint64(out.Count))
			if uint64(first) < end {
				combined = append(combined, guestfs.IDRange{
					Guest: in.Guest + first - in.Host,
					Host:  out.Host + first - out.Guest,
					Count: uint32(end) - first,
				})
			}
		}
	}
	return combined
}

// RemappedIDs works out the maps of Docker's userns-remap. Docker's API reveals only the host's ids for root, as the
// last name of the data root. The rest comes from /etc/subuid and /etc/subgid below hostRoot, which is "/" except
// in tests.
func RemappedIDs(hostRoot, dataRoot string) (view guestfs.View, err error) {
	var uid, gid uint32
	if _, err := fmt.Sscanf(filepath.Base(dataRoot), "%d.%d", &uid, &gid); err != nil {
		return view, fmt.Errorf("the name of the data root %s has no ids in it", dataRoot)
	}
	subuid, err := os.ReadFile(filepath.Join(hostRoot, "/etc/subuid"))
	if transient.Is(err) {
		return view, err
	}
	subgid, err := os.ReadFile(filepath.Join(hostRoot, "/etc/subgid"))
	if transient.Is(err) {
		return view, err
	}
	view.UIDs = subordinateIDs(subuid, uid)
	view.GIDs = subordinateIDs(subgid, gid)
	if view.UIDs == nil || view.GIDs == nil {
		return view, fmt.Errorf("/etc/subuid and /etc/subgid have no ranges that start at %d and %d", uid, gid)
	}
	return view, nil
}

// subordinateIDs finds the user in /etc/subuid or /etc/subgid whose ranges start at rootID. It maps the guest's ids,
// from 0 on, to all of that user's ranges in turn. It returns nil if there is no such user.
func subordinateIDs(file []byte, rootID uint32) guestfs.IDMap {
	var users []string
	ranges := map[string]guestfs.IDMap{}
	for line := range strings.Lines(string(file)) {
		user, numbers, _ := strings.Cut(strings.TrimSpace(line), ":")
		var r guestfs.IDRange
		if _, err := fmt.Sscanf(numbers, "%d:%d", &r.Host, &r.Count); err == nil {
			users = append(users, user)
			ranges[user] = append(ranges[user], r)
		}
	}
	byHostID := func(a, b guestfs.IDRange) int { return cmp.Compare(a.Host, b.Host) }
	for _, user := range users {
		m := ranges[user]
		if m[0].Host != rootID { // older versions of Docker sort the ranges
			m = slices.SortedFunc(slices.Values(m), byHostID)
		}
		if m[0].Host == rootID {
			for i := 1; i < len(m); i++ {
				m[i].Guest = m[i-1].Guest + m[i-1].Count
			}
			return m
		}
	}
	return nil
}
