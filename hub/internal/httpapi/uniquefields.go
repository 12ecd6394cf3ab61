package httpapi

import (
	"bytes"
	"encoding/json"
	"strings"
)

// checkFieldsAreUnique refuses an object that has a field twice. encoding/json, which matches
// names in any case, would keep only the last. Malformed JSON is left for decode to explain.
func checkFieldsAreUnique(data []byte) error {
	name, found := repeatedField(data)
	if found && json.Valid(data) {
		return invalid("the JSON field %.40q is given more than once", name)
	}
	return nil
}

// repeatedField finds the first name that an object has twice. Its result means nothing if data is malformed.
// It skips over strings, where a json.Decoder would parse the content of a small copy several times.
func repeatedField(data []byte) (name string, found bool) {
	// maxDepth is the limit of encoding/json, beyond which data counts as malformed.
	const maxDepth = 10_000
	type field struct {
		object int // where it begins
		name   string
	}
	seen := map[field]bool{}
	var objects []int // those that are open
	var lastString []byte
	for i := 0; i < len(data) && len(objects) <= maxDepth; i++ {
		switch c := data[i]; {
		case c == '"':
			lastString = leadingString(data[i:])
			i += len(lastString) - 1
		case c == '{':
			objects = append(objects, i)
		case c == '}' && len(objects) > 0:
			objects = objects[:len(objects)-1]
		case c == ':' && len(objects) > 0:
			if json.Unmarshal(lastString, &name) != nil {
				return "", false
			}
			// Lower case alone would miss "ſ", which encoding/json takes for "s".
			f := field{object: objects[len(objects)-1], name: strings.ToLower(strings.ToUpper(name))}
			if seen[f] {
				return name, true
			}
			seen[f] = true
			lastString = nil
		}
	}
	return "", false
}

// leadingString returns the JSON string with which data begins, with its quotes, or all of data if that never ends.
func leadingString(data []byte) []byte {
	for end := 1; ; {
		quote := bytes.IndexByte(data[end:], '"')
		if quote < 0 {
			return data
		}
		text := data[end : end+quote]
		end += quote + 1
		backslashes := len(text) - len(bytes.TrimRight(text, `\`))
		if backslashes%2 == 0 {
			return data[:end]
		}
	}
}
