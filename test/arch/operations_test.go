package arch

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/internal/op"
	"example.com/sluice/internal/testkit"
)

const (
	root         = "../../"
	handlersFile = "agent/internal/runner/handlers.go"
)

// mayNameKinds lists the only places in the daemons that may mention a particular kind of work.
// Everything else reads the kind's row in internal/op.
var mayNameKinds = []string{
	handlersFile,
	"hub/internal/httpapi/",             // each route says which kind of work it submits
	"internal/wire/",                    // a ticket's direction is one of two kinds
	"internal/tree/dirsync/transfer.go", // the client builds the requests of a sync here
	"internal/testkit/",
	"internal/tree/treetest/",
}

func parse(t *testing.T, files *token.FileSet, path string) *ast.File {
	file, err := parser.ParseFile(files, root+path, nil, parser.SkipObjectResolution)
	testkit.Must(t, err)
	return file
}

// kindConstant returns the name of the constant if node is one such as copywork.KindIn, and otherwise "".
func kindConstant(node ast.Node) string {
	selector, ok := node.(*ast.SelectorExpr)
	if !ok {
		return ""
	}
	pkg, ok := selector.X.(*ast.Ident)
	if name := selector.Sel.Name; ok && pkg.Name == "copywork" && strings.HasPrefix(name, "Kind") && name != "Kind" {
		return name
	}
	return ""
}

// namesAKind reports whether node is a kind's constant, or compares a field Kind with a string.
func namesAKind(node ast.Node) bool {
	isKind := func(expr ast.Expr) bool {
		selector, ok := expr.(*ast.SelectorExpr)
		return ok && selector.Sel.Name == "Kind"
	}
	isString := func(expr ast.Expr) bool {
		literal, ok := expr.(*ast.BasicLit)
		return ok && literal.Kind == token.STRING
	}
	switch node := node.(type) {
	case *ast.SwitchStmt:
		return isKind(node.Tag) && slices.ContainsFunc(node.Body.List, func(clause ast.Stmt) bool {
			return slices.ContainsFunc(clause.(*ast.CaseClause).List, isString)
		})
	case *ast.BinaryExpr:
		return isKind(node.X) && isString(node.Y)
	}
	return kindConstant(node) != ""
}

func TestOnlyTheHandlersAndRoutesNameAKind(t *testing.T) {
	files := token.NewFileSet()
	check := func(path string, _ fs.DirEntry, err error) error {
		path = strings.TrimPrefix(filepath.ToSlash(path), root)
		allowed := slices.ContainsFunc(mayNameKinds, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
		if err != nil || allowed || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		for node := range ast.Preorder(parse(t, files, path)) {
			if namesAKind(node) {
				t.Errorf("%s names a kind of work; read its row in internal/op instead", files.Position(node.Pos()))
			}
		}
		return nil
	}
	for _, dir := range []string{"agent", "hub", "internal", "queue"} {
		testkit.Must(t, filepath.WalkDir(root+dir, check))
	}
}

// declaredKinds returns the value of each constant of the type copywork.Kind, by the constant's name.
func declaredKinds(t *testing.T) map[string]string {
	kinds := map[string]string{}
	for node := range ast.Preorder(parse(t, token.NewFileSet(), "copywork/work.go")) {
		spec, ok := node.(*ast.ValueSpec)
		if !ok {
			continue
		}
		if typeName, ok := spec.Type.(*ast.Ident); ok && typeName.Name == "Kind" {
			value, err := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
			testkit.Must(t, err)
			kinds[spec.Names[0].Name] = value
		}
	}
	return kinds
}

func TestEachOperationHasOneConstantAndOneHandler(t *testing.T) {
	var rows, constants, handled []string
	for _, row := range op.All() {
		rows = append(rows, row.Name)
		if row.Paths == op.HubOnly {
			handled = append(handled, row.Name) // The broker does all that such a work needs.
		}
	}
	kinds := declaredKinds(t)
	for _, value := range kinds {
		constants = append(constants, value)
	}
	for node := range ast.Preorder(parse(t, token.NewFileSet(), handlersFile)) {
		switch node := node.(type) {
		case *ast.KeyValueExpr:
			if name := kindConstant(node.Key); name != "" {
				handled = append(handled, kinds[name])
			}
		case *ast.CaseClause:
			if node.List == nil {
				t.Errorf("%s has a default case", handlersFile)
			}
		}
	}
	slices.Sort(rows)
	slices.Sort(constants)
	slices.Sort(handled)
	if !slices.Equal(constants, rows) || !slices.Equal(handled, rows) {
		t.Errorf("these must be the same:\nrows:      %v\nconstants: %v\nhandlers:  %v", rows, constants, handled)
	}
}
