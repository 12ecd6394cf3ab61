package link

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/testkit"
)

// These tests fill every field by reflection, so they fail when a new field is not carried over the link. To fix such a
// failure, add the field to link.proto, to the encoder and to the decoder. If the field must stay behind, add it to the
// test's notCarried with the reason.

const someDigest = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"

func TestEveryFieldOfAnOfferCrossesTheLink(t *testing.T) {
	roundTrip[Offer]{
		cross: func(sent Offer) (Offer, error) {
			return DecodeOffer(throughProtobuf(t, sent.Encode(), &linkpb.Offer{}))
		},
		notCarried: map[string]string{
			"Work.Request.Contents":      "only the hub uses it, for the path in the receipt of a detached copy out",
			"Work.Request.Command.Env":   "it is a secret, so the hub encrypts it into SealedEnv",
			"Work.Request.Command.Stdin": "it is a secret, so the hub encrypts it into SealedStdin",
		},
		fixed: map[string]any{
			"Work.Request.Kind":               copywork.KindExec, // the only kind that may have a command
			"Work.Request.Command.User":       "app:staff",
			"Work.Request.Shape.Format":       copywork.FormatTar,
			"Work.Request.Selection.Format":   copywork.FormatFile,
			"Work.Request.Selection.Compress": copywork.CompressAuto,
			"Work.Request.Read.Span.Unit":     copywork.UnitLines,
			"Input":                           InputFlowing,
			"Inline.Seal.Generation":          "inline",
			"Inline.Seal.Size":                int64(len("content")),
			"Inline.Seal.SHA256":              someDigest,
			"Inline.Shape.Format":             copywork.FormatIndex,
			"Inline.Content":                  []byte("content"),
		},
	}.check(t)
}

func TestEveryFieldOfAReportCrossesTheLink(t *testing.T) {
	const hubKnows = "the hub has it in its own record of the work, and does not take a provider's word for it"
	roundTrip[Report]{
		cross: func(sent Report) (Report, error) {
			return DecodeReport(throughProtobuf(t, sent.Encode(), &linkpb.ReportRequest{}))
		},
		notCarried: map[string]string{
			"Receipt.Kind":        hubKnows,
			"Receipt.Sandbox":     hubKnows,
			"Receipt.Include":     hubKnows,
			"Receipt.Exclude":     hubKnows,
			"Receipt.CreatedAt":   hubKnows,
			"Receipt.Command":     hubKnows,
			"Receipt.Key":         hubKnows,
			"Receipt.KeyName":     hubKnows,
			"Receipt.RequestID":   hubKnows,
			"Receipt.Progress":    "only an open work has it",
			"Receipt.WaitingFor":  "only an open work has it",
			"Receipt.Limits":      "only a search has them, and a search is never durable",
			"Receipt.Changes":     "only the client fills it in, for a dry run",
			"Receipt.Error.cause": "a Go error does not leave its process",
		},
		fixed: map[string]any{
			"Receipt.State":            copywork.StateFailed, // not sent, but derived from Error
			"Receipt.SHA256":           strings.Repeat("ab", 32),
			"Receipt.Skipped[].Reason": copywork.Forbidden,
			"Receipt.Error.Code":       copywork.NoSpace,
			"Output.Seal.Generation":   "inline",
			"Output.Seal.Size":         int64(len("content")),
			"Output.Seal.SHA256":       someDigest,
			"Output.Shape.Format":      copywork.FormatTar,
			"Output.Content":           []byte("content"),
		},
	}.check(t)
}

func TestEveryFieldOfATargetCrossesTheLink(t *testing.T) {
	roundTrip[live.Target]{cross: func(sent live.Target) (live.Target, error) {
		return decodeTarget(throughProtobuf(t, encodeTarget(sent), &linkpb.LiveTarget{})), nil
	}}.check(t)
}

func TestEveryFieldOfAControlCrossesTheLink(t *testing.T) {
	roundTrip[live.Control]{cross: func(sent live.Control) (live.Control, error) {
		return DecodeControl(throughProtobuf(t, EncodeControl(sent), &linkpb.LiveControl{})), nil
	}}.check(t)
}

func throughProtobuf[M proto.Message](t *testing.T, sent, received M) M {
	wire, err := proto.Marshal(sent)
	testkit.Must(t, err)
	testkit.Must(t, proto.Unmarshal(wire, received))
	return received
}

// roundTrip checks that the link carries every field of a T. A field is named by its path, such as "Work.ID".
type roundTrip[T any] struct {
	// cross encodes a value, and decodes it again.
	cross func(T) (T, error)
	// notCarried gives the reason for each field that must not arrive.
	notCarried map[string]string
	// fixed has the values of the fields for which the decoder would refuse an arbitrary value.
	fixed map[string]any
}

func (r roundTrip[T]) check(t *testing.T) {
	var sent T
	filler := filler{t: t, fixed: r.fixed, notCarried: r.notCarried, fields: map[string]reflect.Value{}}
	filler.fill("", reflect.ValueOf(&sent).Elem())
	for _, path := range slices.Concat(slices.Collect(maps.Keys(r.fixed)), slices.Collect(maps.Keys(r.notCarried))) {
		if _, ok := filler.fields[path]; !ok {
			t.Errorf("the test lists %s, which is not a field", path)
		}
	}
	r.compare(t, sent, filler.fields)
	if t.Failed() {
		return
	}

	// Every other field has a value of its own, but two flags that were swapped would both arrive as true.
	for _, field := range filler.fields {
		if field.Kind() == reflect.Bool {
			field.SetBool(false)
			r.compare(t, sent, filler.fields)
			field.SetBool(true)
		}
	}
}

func (r roundTrip[T]) compare(t *testing.T, sent T, fields map[string]reflect.Value) {
	received, err := r.cross(sent)
	if err != nil {
		t.Fatalf("the decoder refuses the value, so a new field may need an entry in fixed: %v", err)
	}
	for _, path := range slices.Sorted(maps.Keys(fields)) {
		want := fields[path]
		got, found := lookUp(reflect.ValueOf(received), path)
		reason, staysBehind := r.notCarried[path]
		switch {
		case staysBehind && found && !got.IsZero():
			t.Errorf("%s crossed the link, but must not: %s", path, reason)
		case staysBehind:
		case !found:
			t.Errorf("%s did not cross the link", path)
		case !reflect.DeepEqual(got.Interface(), want.Interface()):
			t.Errorf("%s was sent as %v, and arrived as %v", path, want, got)
		}
	}
}

// lookUp returns the field at path. It returns false if a pointer on the way is nil, or a list is empty.
func lookUp(value reflect.Value, path string) (field reflect.Value, found bool) {
	for step := range strings.SplitSeq(path, ".") {
		name, isList := strings.CutSuffix(step, "[]")
		value = value.FieldByName(name)
		if isList {
			if value.Len() == 0 {
				return reflect.Value{}, false
			}
			value = value.Index(0)
		}
		value = reflect.Indirect(value)
		if !value.IsValid() {
			return reflect.Value{}, false
		}
	}
	return value, true
}

// filler gives every field a value that is not zero, and that differs from the values of the other fields.
type filler struct {
	t          *testing.T
	fixed      map[string]any
	notCarried map[string]string
	// fields has the fields that are to be compared, by path.
	fields map[string]reflect.Value
	count  int
}

func (f *filler) fill(path string, value reflect.Value) {
	if _, staysBehind := f.notCarried[path]; staysBehind {
		// Such a field is checked as a whole, so its parts are not recorded.
		f.fields[path] = value
		if value.CanSet() {
			(&filler{t: f.t, fields: map[string]reflect.Value{}}).fill(path, value)
		}
		return
	}
	if !value.CanSet() {
		f.t.Fatalf("%s is not exported: list it in notCarried, or give its struct a case in setOpaque", path)
	}
	if fixed, ok := f.fixed[path]; ok {
		value.Set(reflect.ValueOf(fixed))
		f.fields[path] = value
		return
	}
	if f.setOpaque(path, value) || f.setBasic(path, value) {
		f.fields[path] = value
		return
	}
	switch value.Kind() {
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		f.fill(path, value.Elem())
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		f.fill(path+"[]", value.Index(0))
	case reflect.Struct:
		for i := range value.NumField() {
			f.fill(strings.TrimPrefix(path+"."+value.Type().Field(i).Name, "."), value.Field(i))
		}
	default:
		f.t.Fatalf("%s is a %s, which this test cannot fill yet", path, value.Type())
	}
}

// setOpaque fills the structs whose fields are not exported. Paths and names need not be UTF-8.
func (f *filler) setOpaque(path string, value reflect.Value) bool {
	var err error
	switch field := value.Addr().Interface().(type) {
	case *time.Time:
		*field = time.Unix(int64(f.next()), 123456789).UTC()
	case *copywork.Path:
		*field, err = copywork.ParsePath("/dir\xff/" + path)
	case *copywork.Name:
		*field, err = copywork.ParseName("name\xff")
	default:
		return false
	}
	testkit.Must(f.t, err)
	return true
}

func (f *filler) setBasic(path string, value reflect.Value) bool {
	switch {
	case value.Kind() == reflect.Bool:
		value.SetBool(true)
	case value.Kind() == reflect.String:
		value.SetString(path)
	case value.CanInt():
		value.SetInt(int64(f.next()))
	case value.CanUint():
		value.SetUint(uint64(f.next()))
	default:
		return false
	}
	return true
}

func (f *filler) next() int {
	f.count++
	return f.count
}
