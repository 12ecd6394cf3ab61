// Package audit defines the records that say who did what.
//
// The record of a change is stored in the transaction that makes the change, and is then written to the audit log.
// Any other record is written to the log at once, and stored in a batch a moment later by package monitor.
package audit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"example.com/sluice/copywork"
)

// version is in every record. Fields may be added within a version.
const version = 1

// Actor says who has caused an event. Any of its fields may be empty.
type Actor struct {
	// Key is the id of an API key.
	Key, KeyName string
	// From is the caller's IP address.
	From string
	// RequestID is the caller's own label for its request.
	RequestID string
}

type actorKey struct{}

// WithActor returns a context whose records name actor.
func WithActor(ctx context.Context, actor Actor) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// ActorOf returns the actor that [WithActor] was given, or the zero value for the hub's own work.
func ActorOf(ctx context.Context) Actor {
	actor, _ := ctx.Value(actorKey{}).(Actor)
	return actor
}

// Class groups the records that compete for room in the store. A key keeps a limited number of each class, so a flood
// of reads or of refused requests cannot push out the record of a change.
type Class int64

// The classes. The store keeps their numbers.
const (
	// Change is for whatever has changed a sandbox, the fleet or a credential.
	Change Class = iota
	// Routine is for reads of files, bundles and commands' output, and for the renewals of certificates.
	Routine
	// Refusal is for the requests that the hub has refused.
	Refusal
)

// Classes returns every class.
func Classes() []Class { return []Class{Change, Routine, Refusal} }

// Record is one event. Besides its line of JSON, it has the values by which the store finds it.
type Record struct {
	// ID sorts by the record's time.
	ID    string
	Event Event
	Class Class
	Actor Actor
	// Sandbox and Provider are the names of what the event concerns, if anything.
	Sandbox, Provider string
	// Covers lists the parts of the sandbox that were read or changed.
	Covers []Cover
	// Usage is set if the event is the end of a work.
	Usage Usage
	// Level is the record's level in the hub's ordinary log.
	Level zapcore.Level

	time   time.Time
	fields []zap.Field
	line   []byte
}

// Usage counts works, and the bytes that they have moved into and out of sandboxes.
type Usage struct{ Calls, Failures, BytesIn, BytesOut int64 }

// New returns the record of a change that the actor of ctx makes.
func New(ctx context.Context, event Event, fields ...zap.Field) *Record {
	return newRecord(ActorOf(ctx), event, fields)
}

func newRecord(actor Actor, event Event, fields []zap.Field) *Record {
	now := time.Now()
	return &Record{
		ID:     fmt.Sprintf("%s%08x", FirstID(now), rand.Uint32()),
		Event:  event,
		Actor:  actor,
		time:   now,
		fields: fields,
	}
}

// FirstID returns text that sorts after the ids of all records before t, and before those of all others.
func FirstID(t time.Time) string {
	const digits = "%016x"
	switch {
	case t.Unix() < 0:
		return ""
	case t.Year() > 2200: // Such a time does not fit into 64 bits of nanoseconds.
		return "g"
	}
	return fmt.Sprintf(digits, t.UnixNano())
}

// OfProvider returns the record of a change to a provider.
func OfProvider(ctx context.Context, event Event, provider string, fields ...zap.Field) *Record {
	r := New(ctx, event, append(fields, zap.String("provider", provider))...)
	r.Provider = provider
	return r
}

// Fields returns the record's fields, apart from its time and its event.
func (r *Record) Fields() []zap.Field {
	return append(slices.Clip(r.fields),
		Text("key", r.Actor.Key),
		Text("key_name", r.Actor.KeyName),
		Text("from", r.Actor.From),
		Text("request_id", r.Actor.RequestID))
}

var encoder = newEncoder()

func newEncoder() zapcore.Encoder {
	e := zapcore.NewJSONEncoder(zapcore.EncoderConfig{
		TimeKey:        "time",
		MessageKey:     "event",
		EncodeDuration: zapcore.StringDurationEncoder,
		EncodeTime: func(t time.Time, out zapcore.PrimitiveArrayEncoder) {
			out.AppendString(t.UTC().Format(time.RFC3339Nano))
		},
	})
	e.AddInt("v", version)
	return e
}

// Line returns the record as a line of JSON, with its line end. The first call must not be concurrent with another.
func (r *Record) Line() []byte {
	if r.line == nil {
		// zap's JSON encoder puts the failure of a field into the line, and never returns an error.
		buffer, _ := encoder.EncodeEntry(zapcore.Entry{Time: r.time, Message: r.Event.name}, r.Fields())
		r.line = slices.Clone(buffer.Bytes())
		buffer.Free()
	}
	return r.line
}

// Text returns a field for text that a user or a provider wrote. The field is safe to print, is no longer than a
// path can be, and is left out if the text is empty.
func Text(name, value string) zap.Field {
	const longest = 4096
	if len(value) > longest {
		value = value[:longest] + "..."
	}
	if value == "" {
		return zap.Skip()
	}
	return zap.String(name, copywork.Printable(value))
}
