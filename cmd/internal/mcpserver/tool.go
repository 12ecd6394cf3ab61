package mcpserver

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

// effect says what a tool can do to its sandbox. The tool's annotations follow from it.
type effect int

const (
	// reads changes nothing.
	reads effect = iota + 1
	// adds destroys nothing, and a repeat changes nothing more.
	adds
	// overwrites may destroy data, and a repeat changes nothing more.
	overwrites
	// alters may destroy data, and a repeat may do so again.
	alters
	// runs can do all that the container can, which may include reaching a network.
	runs
)

func (e effect) annotations() *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{
		ReadOnlyHint:    e == reads,
		DestructiveHint: new(e != reads && e != adds),
		IdempotentHint:  e != alters && e != runs,
		OpenWorldHint:   new(e == runs),
	}
}

type tool struct {
	name, title, description string
	// needs lists the permissions that a key must all have for the tool to be offered.
	needs  []client.Permission
	effect effect
	input  *jsonschema.Schema
	// returnsMedia says that the tool's result is a file's bytes, which are not repeated as structured content.
	returnsMedia bool
	call         toolFunc
}

// toolFunc is given arguments that fit the tool's schema. It may return some output together with an error.
type toolFunc func(ctx context.Context, arguments []byte) (result, error)

// taking makes a toolFunc of a function that takes its arguments as a struct.
func taking[Args any](call func(context.Context, Args) (result, error)) toolFunc {
	return func(ctx context.Context, arguments []byte) (result, error) {
		var args Args
		if err := json.Unmarshal(arguments, &args); err != nil {
			return result{}, invalid("the arguments cannot be decoded: %v", err)
		}
		return call(ctx, args)
	}
}

func invalid(format string, args ...any) *copywork.Error {
	return copywork.Errorf(copywork.InvalidRequest, format, args...)
}

// register offers a tool. Its calls end with serving, since the SDK only waits for them when it closes a session.
func (s *server) register(serving context.Context, protocol *mcp.Server, t tool) error {
	schema, err := t.input.Resolve(nil)
	if err != nil {
		return fmt.Errorf("the schema of %s: %w", t.name, err)
	}
	described := &mcp.Tool{
		Name:        t.name,
		Title:       t.title,
		Description: t.description,
		InputSchema: t.input,
		Annotations: t.effect.annotations(),
	}
	if !t.returnsMedia {
		described.OutputSchema = structuredSchema()
	}
	protocol.AddTool(described, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stop := context.AfterFunc(serving, cancel)
		defer stop()
		arguments, err := checkArguments(t, schema, request.Params.Arguments)
		if err != nil {
			return result{}.reply(err), nil
		}
		output, err := s.call(ctx, t, arguments)
		return output.reply(err), nil
	})
	return nil
}

func (s *server) call(ctx context.Context, t tool, arguments []byte) (result, error) {
	// A command needs little memory and may run for long, so it takes no place from the file tools.
	if t.effect != runs {
		select {
		case s.fileCalls <- struct{}{}:
			defer func() { <-s.fileCalls }()
		case <-ctx.Done():
			return result{}, ctx.Err()
		}
	}
	return t.call(ctx, arguments)
}

// checkArguments holds a call's arguments to the tool's schema. It returns them encoded anew, so that a whole number
// which was written as 2.0 can be decoded as an integer.
func checkArguments(t tool, schema *jsonschema.Resolved, raw []byte) ([]byte, error) {
	arguments := map[string]any{}
	var err error
	if len(raw) > 0 && string(raw) != "null" {
		err = json.Unmarshal(raw, &arguments)
	}
	if err == nil {
		err = schema.Validate(arguments)
	}
	if err == nil {
		return json.Marshal(arguments)
	}
	remedy := "It takes no arguments."
	if names := slices.Sorted(maps.Keys(t.input.Properties)); len(names) > 0 {
		remedy = "It takes " + strings.Join(names, ", ") + ". See its input schema."
	}
	return nil, invalid("%s cannot take these arguments: %v", t.name, err).WithRemedy(remedy)
}
