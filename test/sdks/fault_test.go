//go:build sdks

package sdks

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// fault is what a proxy does to some requests.
type fault struct {
	// Match is a regular expression for the method, the path and the query, as in "PUT /v1/work/1/content?a=b".
	Match  string `json:"match"`
	Action action `json:"action"`
	// Times is how many requests meet the fault. The default is one.
	Times int `json:"times"`
	// After is how many bytes of a body pass before it is cut or corrupted.
	After int64 `json:"after"`
	// Status, Headers and Body are what the action "answer" sends.
	Status  int               `json:"status"`
	Headers map[string]string `json:"headers"`
	Body    string            `json:"body"`
	// Tar is what the action "replace_output" sends, in base64.
	Tar []byte `json:"tar"`
}

type action string

const (
	cutRequest      action = "cut_request"
	cutResponse     action = "cut_response"
	corruptRequest  action = "corrupt_request"
	corruptResponse action = "corrupt_response"
	// loseResponse lets the hub answer, and then closes the connection before any of that answer is passed on.
	loseResponse action = "lose_response"
	// answer does not ask the hub.
	answer action = "answer"
	// addFields adds a field to every object in an answer of JSON, as a newer hub might.
	addFields action = "add_fields"
	// replaceOutput answers the submission of a copy out as a hostile provider could: with Tar and its true digest.
	replaceOutput action = "replace_output"
)

var actions = []action{
	cutRequest, cutResponse, corruptRequest, corruptResponse, loseResponse, answer, addFields, replaceOutput,
}

// check returns the compiled Match.
func (f fault) check() (*regexp.Regexp, error) {
	if !slices.Contains(actions, f.Action) {
		return nil, fmt.Errorf("there is no action %q", f.Action)
	}
	return regexp.Compile(f.Match)
}

func (f fault) answer(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	for name, value := range f.Headers {
		w.Header().Set(name, value)
	}
	w.WriteHeader(f.Status)
	_, _ = io.WriteString(w, f.Body)
}

func (f fault) alterRequest(body io.ReadCloser) io.ReadCloser {
	if f.Action == cutRequest || f.Action == corruptRequest {
		return &damagedBody{ReadCloser: body, intact: f.After, cut: f.Action == cutRequest}
	}
	return body
}

var errCut = errors.New("the proxy cut the connection")

func (f fault) alterResponse(response *http.Response) error {
	switch f.Action {
	case cutResponse, corruptResponse:
		response.Body = &damagedBody{ReadCloser: response.Body, intact: f.After, cut: f.Action == cutResponse}
	case loseResponse:
		return errCut
	case addFields:
		if strings.Contains(response.Header.Get("Content-Type"), "json") {
			return rewriteJSON(response, addField)
		}
	case replaceOutput:
		return rewriteJSON(response, f.replaceOutput)
	}
	return nil
}

// damagedBody passes some bytes on intact. Then it either fails, or changes one byte and goes on.
type damagedBody struct {
	io.ReadCloser
	intact int64
	cut    bool
}

func (b *damagedBody) Read(p []byte) (int, error) {
	if b.cut && b.intact == 0 {
		return 0, errCut
	}
	if b.cut {
		p = p[:min(int64(len(p)), b.intact)]
	}
	n, err := b.ReadCloser.Read(p)
	if 0 <= b.intact && b.intact < int64(n) {
		p[b.intact] ^= 1
	}
	b.intact -= int64(n)
	return n, err
}

// rewriteJSON reads all of a response, and changes each of its JSON values.
func rewriteJSON(response *http.Response, change func(value any)) error {
	defer response.Body.Close()
	var rewritten bytes.Buffer
	decoder := json.NewDecoder(response.Body)
	decoder.UseNumber()
	for decoder.More() {
		var value any
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		change(value)
		if err := json.NewEncoder(&rewritten).Encode(value); err != nil {
			return err
		}
	}
	response.Header.Del("Content-Length")
	response.Body = io.NopCloser(&rewritten)
	return nil
}

func addField(value any) {
	switch value := value.(type) {
	case map[string]any:
		for _, member := range value {
			addField(member)
		}
		value["added_later"] = []int{1}
	case []any:
		for _, item := range value {
			addField(item)
		}
	}
}

func (f fault) replaceOutput(value any) {
	sum := sha256.Sum256(f.Tar)
	digest := hex.EncodeToString(sum[:])
	receipt := value.(map[string]any)
	receipt["state"] = copywork.StateDone
	receipt["sha256"] = digest
	receipt["output"] = wire.SmallOutput{Shape: copywork.Shape{Format: copywork.FormatTar}, Content: f.Tar, SHA256: digest}
}
