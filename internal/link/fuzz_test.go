package link

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/testkit"
)

// FuzzAgentMessages reads the same bytes as the reply to a live call, and as a list of the names of sandboxes.
func FuzzAgentMessages(f *testing.F) {
	shape := copywork.Shape{Format: copywork.FormatFile, Size: 10}
	end := &copywork.Receipt{Files: 1, Bytes: 4, Limits: []string{"max_entries"}}
	end.AddSkips(2, copywork.Skip{Path: "a", Reason: copywork.NotFound, Detail: "gone"})
	for _, reply := range []live.Reply{
		{Head: &live.Head{Shape: shape, ETag: "1-a", Offset: 6, Length: 4, Partial: true}, Data: []byte("data"), End: end},
		{Head: &live.Head{Shape: shape, Offset: 7, Length: 4, Partial: true}},
		{Head: &live.Head{Shape: shape, ETag: "a\"\r\nb", Length: 10}},
		{End: &copywork.Receipt{Error: copywork.Errorf(copywork.NotFound, "no such file").WithRemedy("Look again.")}},
	} {
		data, err := proto.Marshal(EncodeReply(reply))
		testkit.Must(f, err)
		f.Add(data)
	}
	f.Add([]byte("web\njob-1\n"))
	f.Add([]byte("web\n\na b\nunfinished"))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkReply(t, data)
		checkNames(t, data)
	})
}

// checkReply checks that an accepted reply is safe to pass on to a caller, and to another replica.
func checkReply(t *testing.T, data []byte) {
	var in linkpb.LiveReply
	if proto.Unmarshal(data, &in) != nil {
		return
	}
	reply, err := DecodeReply(&in)
	if err != nil {
		return
	}
	if head := reply.Head; head != nil {
		end := uint64(head.Offset) + uint64(head.Length)
		if min(head.Offset, head.Length, head.Shape.Size) < 0 || end > uint64(head.Shape.Size) {
			t.Errorf("%+v selects bytes outside its file", head)
		}
		if strings.ContainsAny(head.ETag+head.SHA256, "\"\r\n, ") {
			t.Errorf("%+v cannot be put into headers", head)
		}
	}
	if end := reply.End; end != nil && min(end.Files, end.Bytes, end.SkippedTotal) < 0 {
		t.Errorf("%+v has a negative count", end)
	}
	encoded := EncodeReply(reply)
	again, err := DecodeReply(encoded)
	if err != nil || !proto.Equal(EncodeReply(again), encoded) {
		t.Errorf("%v became %v: %v", encoded, EncodeReply(again), err)
	}
}

// checkNames checks that exactly the valid names on whole lines are kept.
func checkNames(t *testing.T, data []byte) {
	lines := strings.Split(string(data), "\n")
	if len(lines) > MaxNames {
		return
	}
	whole := lines[:len(lines)-1]
	want := slices.DeleteFunc(
		slices.Clone(whole),
		func(name string) bool { return copywork.CheckLabel("name", name) != nil },
	)
	malformed := len(want) < len(whole) || lines[len(whole)] != ""
	got := DecodeNames(&linkpb.Names{Names: data})
	if !slices.Equal(got.Sandboxes, want) || got.Malformed != malformed || got.Truncated {
		t.Errorf("%q became %+v", data, got)
	}
}
