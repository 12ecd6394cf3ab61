package rig

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
)

// Samples returns the value of each series that a daemon serves at address. A key is the series as the daemon writes
// it, such as sluice_hub_providers{state="online"}.
func Samples(t testing.TB, address string) map[string]float64 {
	t.Helper()
	samples := map[string]float64{}
	for line := range strings.Lines(Scrape(t, address)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		space := strings.LastIndexByte(line, ' ')
		value, err := strconv.ParseFloat(strings.TrimSpace(line[space+1:]), 64)
		testkit.Must(t, err)
		samples[line[:space]] = value
	}
	return samples
}

// AwaitSample waits until a daemon serves a series with a value from least to most.
func AwaitSample(t testing.TB, address, series string, least, most float64) {
	t.Helper()
	what := fmt.Sprintf("%s is from %.0f to %.0f", series, least, most)
	testkit.Eventually(t, what, func() bool {
		value, served := Samples(t, address)[series]
		return served && least <= value && value <= most
	})
}

// CheckSpoolMetrics checks what the hub's metrics at address say about a bundle, and about an upload that is half
// done. The spool must be empty.
func (r *Rig) CheckSpoolMetrics(address string) {
	const (
		used     = "sluice_hub_spool_used_bytes"
		inFlight = "sluice_hub_in_flight_bytes"
		size     = 1 << 20
		overhead = size / 8 // The spool counts whole blocks.
	)
	t := r.T
	t.Helper()
	content := testkit.NoiseString(1, size)
	testkit.WriteFile(t, r.Path("kept"), content)
	r.Sluice("bundle", "create", "kept").OK()
	AwaitSample(t, address, used, size, size+overhead)
	AwaitSample(t, address, inFlight, 0, 0)

	body, sender := io.Pipe()
	defer sender.Close()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, r.URL+"/v1/sandboxes/box/file?path=/f", body)
	testkit.Must(t, err)
	request.ContentLength = 2 * size
	request.Header.Set("Authorization", "Bearer "+r.Config.Key)
	client := r.HTTP()
	go func() {
		if response, err := client.Do(request); err == nil {
			_ = response.Body.Close()
		}
	}()
	_, err = io.WriteString(sender, content)
	testkit.Must(t, err)
	AwaitSample(t, address, inFlight, size-overhead, size+overhead)
	AwaitSample(t, address, used, 2*size-overhead, 2*size+overhead)

	_, err = io.WriteString(sender, content)
	testkit.Must(t, err)
	testkit.Must(t, sender.Close())
	AwaitSample(t, address, `sluice_hub_works_total{kind="in",state="done"}`, 1, 2)
	AwaitSample(t, address, inFlight, 0, 0)
	AwaitSample(t, address, used, size, size+overhead)
}
