//go:build containers

package containers

import (
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/treetest"
)

func TestALinkToADirectoryOfAnyMountIsNotReplaced(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		data, other := openDir(t), openDir(t)
		links := []string{"to-image->/bin", "to-volume->/other/dir", "to-unlisted->/proc"}
		treetest.Plant(t, data, append(links, "to-file->/other/file", "to-magic->/proc/self/root")...)
		treetest.Plant(t, other, "dir/", "file=F")
		s := serve(t, e.source(false, "/data", "/other"))
		b := e.create(t, "-v "+data+":/data -v "+other+":/other")
		b.do("start")
		for _, link := range links {
			name, _, _ := strings.Cut(link, "->")
			s.Sluice("cp", "file", b.at("/data/"+name)).Fails(1, copywork.Symlink)
		}
		s.Sluice("cp", "file", b.at("/data/to-file")).OK()
		s.Sluice("cp", "file", b.at("/data/to-magic")).OK()
		treetest.Holds(t, other, "dir/", "file=F")
	}, docker, podman)
}
