package api

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// pages returns every item of a list. target must have a query.
func pages[T any](c caller, target string) (items []T) {
	c.t.Helper()
	for cursor := ""; ; {
		page := decode[wire.Page[T]](c.do("GET "+target+cursor, "").is(200))
		if items = append(items, page.Items...); page.Next == "" {
			return items
		}
		cursor = "&cursor=" + page.Next
	}
}

func entryName(i int) string { return fmt.Sprintf("entry-%07d", i) }

// fill makes a directory of n entries. Most are hard links, which cost no inode.
func (c caller) fill(dir string, n int) {
	const linksPerFile = 1000
	for i := range n {
		if i%linksPerFile == 0 {
			c.put(filepath.Join(dir, entryName(i)), "")
		} else {
			testkit.Must(c.t, os.Link(filepath.Join(c.Box, dir, entryName(i-1)), filepath.Join(c.Box, dir, entryName(i))))
		}
	}
}

func (c caller) isFilled(entries []copywork.Entry, n int) {
	c.t.Helper()
	rig.Equal(c.t, "the count of entries", len(entries), n)
	for i, e := range entries {
		if e.Path != entryName(i) {
			c.t.Fatalf("entry %d is %s", i, e.Path)
		}
	}
}

func listingPages(c caller) {
	const list, n = box + "/list?path=/many", 1200
	c.fill("many", n)
	c.isFilled(pages[copywork.Entry](c, list+"&limit=600"), n)

	r := c.do("GET "+list, "").is(200)
	first := decode[wire.Page[copywork.Entry]](r)
	testkit.Must(c.t, os.RemoveAll(filepath.Join(c.Box, "many")))
	next := "GET " + list + "&cursor=" + first.Next
	second := c.do(next, "").is(200)
	c.do(next, "").gives(second.body)
	c.isFilled(append(first.Items, decode[wire.Page[copywork.Entry]](second).Items...), n)

	work := r.header.Get("Sluice-Work")
	for _, cursor := range []string{"x", work, work + ".5", work + ".-1", work + ".99999999"} {
		c.do("GET "+list+"&cursor="+cursor, "").fails(400, copywork.InvalidRequest, "cursor")
	}
	c.do(strings.Replace(next, "/box/", "/other/", 1), "").fails(400, copywork.InvalidRequest, "cursor")
	c.do("DELETE /v1/work/"+work+"/content", "").is(204)
	c.do(next, "").fails(410, copywork.Expired, "listing")

	c.do("POST "+box+"/mkdir?path=/many/below", "").is(200)
	c.do("GET "+list+"/below", "").is(200).gives(`{"items":[]}` + "\n")
	c.put("many/below/f", "")
	rig.Equal(c.t, "the last of a recursive listing", pages[copywork.Entry](c, list+"&recursive&limit=1")[1].Path,
		"below/f")
}

func fleetPages(admin caller) {
	c := admin.as(admin.t, admin.newKey(`{"allow":["write"]}`).Secret)
	made := map[string][]string{}
	for range 5 {
		made["keys"] = append(made["keys"], admin.newKey(`{"allow":["read"]}`).ID)
		made["tokens"] = append(made["tokens"], decode[wire.Token](admin.do("POST /v1/tokens", "").is(201)).ID)
		made["work"] = append(made["work"], c.ticket("in", "/f").Work)
	}
	for list, by := range map[string]caller{"keys": admin, "tokens": admin, "work": c} {
		var listed []string
		for _, item := range pages[struct{ ID, Key, Token string }](by, "/v1/"+list+"?limit=2") {
			if list != "work" { // The key of a work is only an id.
				rig.Equal(c.t, "the secret in a list", item.Key+item.Token, "")
			}
			if slices.Contains(made[list], item.ID) {
				listed = append(listed, item.ID)
			}
		}
		if slices.Sort(made[list]); list == "work" {
			slices.Reverse(made[list])
		}
		rig.Equal(c.t, "the list of "+list, fmt.Sprint(listed), fmt.Sprint(made[list]))
	}
}
