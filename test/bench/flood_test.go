package bench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
)

// BenchmarkFlood measures how much one key slows another down, by keeping 400 connections busy without any pause.
func BenchmarkFlood(b *testing.B) {
	floods := []struct{ name, request string }{
		{"stats", "GET /v1/sandboxes/box/stat?path=/"},
		{"writes", "PUT /v1/sandboxes/box/file?path=/flood-%d"},
	}
	for _, limit := range []string{"100", ""} {
		for _, flood := range floods {
			name := "without a rate limit"
			flags := []string{"--allow", "read,write"}
			if limit != "" {
				name = "limited to " + limit + " a second"
				flags = append(flags, "--rate", limit)
			}
			b.Run(flood.name+" "+name, func(b *testing.B) {
				s := newFixture(b)
				alone := s.medianRead(b)
				stop := s.flood(b, s.CreateKey(s.Config.Key, flags...).Secret, flood.request)
				beside := s.medianRead(b)
				served := stop()
				measure := fmt.Sprintf("A read's median beside 400 connections of %s, %s", flood.name, name)
				figure(b, measure, beside/alone, "times", cpu{}, atMost(5))
				figureTable.add("That median alone and beside them, and their requests that were served",
					fmt.Sprintf("%s and %s ms, %s a second", number(alone), number(beside), number(served)), "", "")
			})
		}
	}
}

// medianRead returns the median time, in milliseconds, of the admin's small reads in another sandbox.
func (s *fixture) medianRead(b *testing.B) float64 {
	ctx, cancel := context.WithTimeout(b.Context(), 4*time.Second)
	defer cancel()
	_, dir := s.NewSandbox()
	times, check := s.smallReads(ctx, b, s.Client(s.Config), dir)
	check()
	return percentile(times, 50)
}

// flood repeats a request on each connection as soon as it is answered, whatever the answer. It returns once all
// connections have had an answer. stop returns how many requests succeeded in a second since then.
func (s *fixture) flood(b *testing.B, key, request string) (stop func() float64) {
	const connections = 400
	ctx, cancel := context.WithCancel(b.Context())
	var running, starting sync.WaitGroup
	var served atomic.Int64
	for i := range connections {
		method, target, _ := strings.Cut(strings.ReplaceAll(request, "%d", strconv.Itoa(i)), " ")
		var body string
		if method == http.MethodPut {
			body = testkit.NoiseString(1, smallSize)
		}
		connection := s.HTTP()
		starting.Add(1)
		started := sync.OnceFunc(starting.Done)
		running.Go(func() {
			defer started()
			for ctx.Err() == nil {
				req, _ := http.NewRequestWithContext(ctx, method, s.URL+target, strings.NewReader(body))
				req.Header.Set("Authorization", "Bearer "+key)
				if response, err := connection.Do(req); err == nil {
					_, _ = io.Copy(io.Discard, response.Body)
					_ = response.Body.Close()
					if response.StatusCode == http.StatusOK {
						served.Add(1)
					}
				}
				started()
			}
		})
	}
	starting.Wait()
	served.Store(0)
	began := time.Now()
	return func() float64 {
		rate := float64(served.Load()) / time.Since(began).Seconds()
		cancel()
		running.Wait()
		return rate
	}
}
