package source

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// plannedIDs returns the maps that a stopped container will get at its start. If
// they cannot be known, it returns maps that have no id, and says why.
func (c *container) plannedIDs() (view guestfs.View, err error) {
	switch {
	case c.facts.Podman:
		own := c.info.HostConfig.IDMappings
		uids, uidErr := parseIDMap(own.UIDMap, "%d:%d:%d")
		gids, gidErr := parseIDMap(own.GIDMap, "%d:%d:%d")
		view, err = guestfs.View{UIDs: nest(uids, c.facts.UIDs), GIDs: nest(gids, c.facts.GIDs)}, errors.Join(uidErr, gidErr)
	case c.facts.Rootless:
		err = errors.New("rootless Docker does not tell its ids")
	case c.facts.Remapped && c.info.HostConfig.UsernsMode != "host":
		view, err = host("/").remappedIDs(c.facts.DataRoot)
	}
	if transient.Is(err) {
		return view, err
	}
	if err != nil {
		why := copywork.Errorf(copywork.NotRunning, "the container %s is not running, so the agent cannot tell whom to give its files: %v", c.Name, err)
		return guestfs.View{UIDs: guestfs.IDMap{}, GIDs: guestfs.IDMap{}}, why.WithRemedy("Start it first.")
	}
	return view, nil
}

// nest returns the map of a namespace inside another.
func nest(inner, outer guestfs.IDMap) guestfs.IDMap {
	if inner == nil {
		return outer
	}
	if outer == nil {
		return inner
	}
	both := guestfs.IDMap{}
	for _, in := range inner {
		for _, out := range outer {
			first, end := max(in.Host, out.Guest), min(uint64(in.Host)+uint64(in.Count), uint64(out.Guest)+uint64(out.Count))
			if uint64(first) < end {
				both = append(both, guestfs.IDRange{Guest: in.Guest + first - in.Host, Host: out.Host + first - out.Guest, Count: uint32(end) - first})
			}
		}
	}
	return both
}

// remappedIDs works out Docker's userns-remap. The API tells only the ids of root,
// as the last name of the data root.
func (h host) remappedIDs(dataRoot string) (view guestfs.View, err error) {
	var uid, gid uint32
	if _, err := fmt.Sscanf(filepath.Base(dataRoot), "%d.%d", &uid, &gid); err != nil {
		return view, fmt.Errorf("the name of the data root %s has no ids in it", dataRoot)
	}
	subuid, uidErr := h.read("/etc/subuid")
	subgid, gidErr := h.read("/etc/subgid")
	if err := cmp.Or(uidErr, gidErr); err != nil {
		return view, err
	}
	view.UIDs = subordinate(subuid, uid)
	view.GIDs = subordinate(subgid, gid)
	if view.UIDs == nil || view.GIDs == nil {
		err = fmt.Errorf("/etc/subuid and /etc/subgid have no ranges that start at %d and %d", uid, gid)
	}
	return view, err
}

// subordinate maps, from 0 on, all the ranges of the user whose ranges start at root.
func subordinate(file []byte, root uint32) guestfs.IDMap {
	var users []string
	ranges := map[string]guestfs.IDMap{}
	for line := range strings.Lines(string(file)) {
		user, numbers, _ := strings.Cut(strings.TrimSpace(line), ":")
		var r guestfs.IDRange
		if _, err := fmt.Sscanf(numbers, "%d:%d", &r.Host, &r.Count); err == nil {
			users, ranges[user] = append(users, user), append(ranges[user], r)
		}
	}
	for _, user := range users {
		m := ranges[user]
		if m[0].Host != root { // older versions of Docker sort the ranges
			m = slices.SortedFunc(slices.Values(m), func(a, b guestfs.IDRange) int { return cmp.Compare(a.Host, b.Host) })
		}
		if m[0].Host == root {
			for i := 1; i < len(m); i++ {
				m[i].Guest = m[i-1].Guest + m[i-1].Count
			}
			return m
		}
	}
	return nil
}
