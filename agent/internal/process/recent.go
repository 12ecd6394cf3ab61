package process

import "slices"

// maxClients is how many clients one process remembers.
const maxClients = 256

// recent maps the latest clients to a value each. It never remembers the empty name.
type recent[T any] struct {
	// entries has the client that was put last at its end.
	entries []entry[T]
}

type entry[T any] struct {
	client string
	value  T
}

func (r *recent[T]) get(client string) (value T, found bool) {
	for _, e := range slices.Backward(r.entries) {
		if e.client == client {
			return e.value, true
		}
	}
	return value, false
}

func (r *recent[T]) put(client string, value T) {
	if client == "" {
		return
	}
	r.remove(client)
	if len(r.entries) == maxClients {
		r.entries = slices.Delete(r.entries, 0, 1)
	}
	r.entries = append(r.entries, entry[T]{client, value})
}

func (r *recent[T]) remove(client string) {
	r.entries = slices.DeleteFunc(r.entries, func(e entry[T]) bool { return e.client == client })
}
