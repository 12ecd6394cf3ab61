package agent

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/testkit"
)

var (
	forNothing = copywork.Wait{}
	forCaller  = copywork.Wait{Reason: copywork.WaitCaller}
	forEngine  = copywork.Wait{Reason: copywork.WaitEngine}
	forLink    = copywork.Wait{Reason: copywork.WaitLink}
	forSlot    = copywork.Wait{Reason: copywork.WaitSlot}
)

func forWork(id string) copywork.Wait { return copywork.Wait{Reason: copywork.WaitWork, Work: id} }

// awaitStatus waits until the agent says that a work has received so many bytes, and waits for wait.
func (h *mockHub) awaitStatus(id string, received int64, wait copywork.Wait) {
	h.t.Helper()
	want := link.WorkStatus{ID: id, Received: received, WaitingFor: wait}
	testkit.Eventually(h.t, fmt.Sprintf("the status is %+v", want), func() bool {
		statuses := h.query(id, "unknown")
		return len(statuses) == 1 && link.DecodeWorkStatus(statuses[0]) == want
	})
}

// sendInput answers the agent's attempt to read a work's input, and sends it some more bytes.
func (h *mockHub) sendInput(id string, size int) {
	begin := &linkpb.BeginRead{Generation: "first", Shape: link.EncodeShape(copywork.Shape{Format: copywork.FormatFile})}
	h.input(id) <- &linkpb.ReadResponse{Message: &linkpb.ReadResponse_Begin{Begin: begin}}
	h.input(id) <- &linkpb.ReadResponse{Message: &linkpb.ReadResponse_Data{Data: make([]byte, size)}}
}

func TestAnUploadSaysHowFarItHasCome(t *testing.T) {
	h := startMockHub(t, Config{})
	if !h.hello.GetDescribesWork() {
		t.Error("the hello does not offer statuses")
	}
	upload := h.work("upload", copywork.KindIn, "box:/new")
	h.offer(link.Offer{Work: upload, Input: link.InputWaiting})
	h.awaitStatus("upload", 0, forCaller)
	h.offer(link.Offer{Work: upload, Input: link.InputFlowing})
	h.sendInput("upload", 1000)
	h.awaitStatus("upload", 1000, forNothing)
	h.input("upload") <- nil
	h.awaitStatus("upload", 1000, forLink)
	h.sendInput("upload", 500)
	h.awaitStatus("upload", 1500, forNothing)
}

func TestAWorkNamesTheWorkBeforeIt(t *testing.T) {
	h := startMockHub(t, Config{})
	h.offer(link.Offer{Work: h.work("staged", copywork.KindIn, "box:/new"), Staged: true})
	h.offer(link.Offer{Work: h.work("later", copywork.KindStat, "box:/file")})
	h.call(h.work("live", copywork.KindStat, "box:/file"))
	h.awaitStatus("staged", 0, forLink)
	h.awaitStatus("later", 0, forWork("staged"))
	h.awaitStatus("live", 0, forWork("staged"))

	h.offer(link.Offer{Work: h.work("first", copywork.KindIn, "other:/file")})
	second := h.work("second", copywork.KindIn, "other:/file")
	h.offer(link.Offer{Work: second, Inline: blob.Inline(second.Request.Shape, []byte("small"))})
	h.awaitStatus("first", 0, forLink)
	h.awaitStatus("second", 5, forWork("first"))
}

func TestAWorkNamesTheWorkAheadOfItInTheFence(t *testing.T) {
	h := startMockHub(t, Config{})
	testkit.WriteFile(t, h.sandboxes+"/box/file", testkit.NoiseString(1, 2*blob.ChunkSize))
	h.offer(link.Offer{Work: h.work("upload", copywork.KindIn, "box:/file"), Input: link.InputFlowing})
	h.sendInput("upload", 10)
	h.awaitStatus("upload", 10, forNothing)
	h.offer(link.Offer{Work: h.work("download", copywork.KindOut, "box:/file")})
	h.awaitStatus("download", 0, forLink)
	seal := link.EncodeSeal(blob.Seal{Generation: "first", Size: 10})
	h.input("upload") <- &linkpb.ReadResponse{Message: &linkpb.ReadResponse_End{End: seal}}
	h.awaitStatus("upload", 10, forWork("download"))
	h.call(h.work("live", copywork.KindStat, "box:/file"))
	h.awaitStatus("live", 0, forWork("upload"))
}

func TestAWorkNamesTheWorkThatFetchesItsBundle(t *testing.T) {
	h := startMockHub(t, Config{})
	bundle := link.Bundle{ID: "bundle", SHA256: strings.Repeat("0", 64), Expires: time.Now().Add(time.Hour)}
	h.offer(link.Offer{Work: h.work("fetcher", copywork.KindIn, "box:/new"), Bundle: bundle})
	h.sendInput("fetcher", 1000)
	h.awaitStatus("fetcher", 1000, forNothing)
	h.offer(link.Offer{Work: h.work("second", copywork.KindIn, "other:/new"), Bundle: bundle})
	h.awaitStatus("second", 0, forWork("fetcher"))
}

func TestWorksAndLiveCallsWaitForSlots(t *testing.T) {
	h := startMockHub(t, Config{Slots: 1})
	h.offer(link.Offer{Work: h.work("first", copywork.KindIn, "box:/new")})
	h.awaitStatus("first", 0, forLink)
	h.offer(link.Offer{Work: h.work("second", copywork.KindStat, "other:/file")})
	h.awaitStatus("second", 0, forSlot)

	incarnation, err := h.agent.sources().Bind(t.Context(), "other", "")
	testkit.Must(t, err)
	for range maxBriefInSandbox {
		_, err := h.agent.live.brief.TryAcquire(incarnation)
		testkit.Must(t, err)
	}
	h.call(h.work("live", copywork.KindStat, "other:/file"))
	h.awaitStatus("live", 0, forSlot)
}

func TestWorksAndLiveCallsWaitForAnEngineThatHangs(t *testing.T) {
	socket := testkit.TempDir(t) + "/engine.sock"
	silent, err := net.Listen("unix", socket)
	testkit.Must(t, err)
	defer silent.Close()
	h := startMockHub(t, Config{Sources: []Source{{Type: "docker", Socket: socket, Label: "sluice"}}})
	h.offer(link.Offer{Work: h.work("durable", copywork.KindStat, "container:/")})
	h.call(h.work("live", copywork.KindStat, "container:/"))
	h.awaitStatus("durable", 0, forEngine)
	h.awaitStatus("live", 0, forEngine)
}

func TestOutputWaitsForACallerWhoDoesNotRead(t *testing.T) {
	h := startMockHub(t, Config{})
	testkit.WriteFile(t, h.sandboxes+"/box/large", testkit.NoiseString(1, 1<<20))
	h.call(h.work("read", copywork.KindOut, "box:/large"))
	h.awaitStatus("read", 0, forCaller)
	h.call(h.work("watch", copywork.KindWatch, "box:/"))
	testkit.Eventually(t, "the watch is open", func() bool { return h.agent.live.streams.InUse() == 2 })
	h.awaitStatus("watch", 0, forNothing)

	// A folder runs no commands, so an upload stands in for the run of a process.
	work := h.work("process", copywork.KindIn, "box:/new")
	h.offer(link.Offer{Work: work})
	h.sendInput("process", 1)
	process := h.agent.runner.Processes.Add(work, false)
	defer process.Remove()
	h.awaitStatus("process", 1, forNothing)
	go func() { _, _ = process.Output.Writer(streams.Stdout).Write(make([]byte, 2<<20)) }()
	h.awaitStatus("process", 1, forCaller)
	process.Output.AllowDropping()
	h.awaitStatus("process", 1, forNothing)
}

func TestEachLineAboutAWorkHasItsRequestID(t *testing.T) {
	h := startMockHub(t, Config{})
	h.log.TakeAll() // The lines of the start are about no work.
	for _, label := range []string{"", "job-7"} {
		for _, sandbox := range []string{"box", "missing"} {
			work := h.work("durable-"+sandbox+label, copywork.KindStat, sandbox+":/file")
			work.RequestID = label
			h.offer(link.Offer{Work: work})
			work.ID = "live-" + sandbox + label
			h.call(work)
		}
	}
	testkit.Eventually(t, "all eight are logged", func() bool { return h.log.Len() >= 8 })
	for _, line := range h.log.All() {
		fields := line.ContextMap()
		var want any
		if strings.HasSuffix(fmt.Sprint(fields["work"]), "job-7") {
			want = "job-7"
		}
		if fields["work"] == nil || fields["request_id"] != want {
			t.Errorf("%q has %v", line.Message, fields)
		}
	}
}
