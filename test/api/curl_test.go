package api

import (
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestCurlMovesFilesAndArchives(t *testing.T) {
	t.Parallel()
	path := testkit.NeedProgram(t, "curl")
	r := rig.Start(t, rig.Options{})
	curl := func(route string, args ...string) rig.Result {
		cmd := rig.Command(
			path,
			nil,
			append(args, "-fsS", "--cacert", r.CAFile(), "-H", "@-", r.URL+"/v1/sandboxes/box/"+route)...)
		cmd.Dir, cmd.Stdin = r.Dir, strings.NewReader("Authorization: Bearer "+r.Config.Key)
		return rig.Run(t, cmd).OK()
	}
	content := testkit.NoiseString(2, 3<<20)
	testkit.WriteFile(t, r.Path("data"), content)
	if receipt := curl(
		"file?path=/in/data&mode=0600",
		"-T",
		"data",
	).Receipt(); receipt.SHA256 != testkit.Digest(
		t,
		r.Path("data"),
	) {
		t.Errorf("receipt: %+v", receipt)
	}
	if curl("file?path=/in/data").Stdout != content {
		t.Error("the file came back changed")
	}
	curl("archive?path=/in", "-o", "in.tar")
	curl("archive?path=/again", "-T", "in.tar")
	testkit.Same(
		t,
		testkit.Snap(t, filepath.Join(r.Box, "again")).Below(),
		testkit.Snap(t, filepath.Join(r.Box, "in")).Below(),
	)
}
