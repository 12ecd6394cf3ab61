// Package samples has the checks that the stored samples of a single hub and of replicas have in common.
package samples

import (
	"fmt"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

// KnowsItsTeam checks the keys, the audit records and the cordon that test/compatibility/capture.sh has left in a hub.
// read returns one of the files that the script has put beside the sample.
func KnowsItsTeam(r *rig.Rig, read func(name string) string) {
	t := r.T
	whoIs := func(file string) client.Key {
		return rig.Decode[client.Key](t, r.SluiceAs(read(file), "whoami", "--json").OK().Stdout)
	}
	lead, team := whoIs("lead.key"), whoIs("team.key")
	rig.Equal(t, "the key's globs and paths", fmt.Sprint(team.Sandboxes, team.Paths), "[bo* c*] [/small /out]")
	rig.Equal(t, "its rate limit", team.RateLimit, 1000)
	rig.Equal(t, "its quota", team.QuotaBytes, 1<<30)
	rig.Equal(t, "its creator", team.CreatedBy, lead.ID)
	rig.Equal(t, "the key of the secret from before the rotation", whoIs("former.key").ID, team.ID)
	managed := rig.Decode[[]client.Key](t, r.SluiceAs(read("lead.key"), "key", "ls", "--json").OK().Stdout)
	rig.Equal(t, "the number of keys that the creator manages", len(managed), 2)

	rig.Contains(t, r.Sluice("audit", "--json", "--path", "/small", "--key", team.ID).OK().Stdout, `"request_id":"sample"`)
	rig.Contains(t, r.Sluice("audit", "--event", "key rotated").OK().Stdout, lead.ID, team.ID)
	r.SluiceAs(read("team.key"), "stat", "box@host:/large").Fails(1, copywork.Forbidden)

	host := rig.Decode[client.Provider](t, r.Sluice("provider", "show", "--json", "host").OK().Stdout)
	rig.Equal(t, "whether the host is cordoned", host.Cordoned, true)
}
