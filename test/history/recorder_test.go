package history

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"
)

// recorder keeps the history of one sandbox. It is safe for concurrent use.
type recorder struct {
	// sandbox is the sandbox's name, and dir is its directory on the host.
	sandbox, dir string
	start        time.Time

	mu         sync.Mutex
	operations []operation
	// values has the value of every content that was sent, by its SHA-256.
	values map[string]value
}

func newRecorder(sandbox, dir string) *recorder {
	return &recorder{sandbox: sandbox, dir: dir, start: time.Now(), values: map[string]value{}}
}

func (r *recorder) now() int64 { return int64(time.Since(r.start)) }

func (r *recorder) add(o operation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.operations = append(r.operations, o)
}

func (r *recorder) history() []operation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.operations)
}

// register notes the content of a value that is about to be written.
func (r *recorder) register(v value, content []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.values[digestOf(content)] = v
}

// valueOf returns the value whose content has this digest. A torn or mixed file gets a value that no write has, so
// the model rejects any read of it.
func (r *recorder) valueOf(digest string) value {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v, ok := r.values[digest]; ok {
		return v
	}
	return value("bytes that nobody wrote, with the SHA-256 " + digest)
}

func digestOf(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }
