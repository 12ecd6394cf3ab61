package arch

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

var update = flag.Bool("update", false, "rewrite exported.txt")

// Every exported name is promised for good, so adding one is a decision, and
// removing or changing one breaks somebody's program.
func TestExportedNames(t *testing.T) {
	const golden = "exported.txt"
	got := exportedNames(t)
	if *update {
		testkit.WriteFile(t, golden, strings.Join(got, "\n")+"\n")
	}
	want := strings.Split(strings.TrimSpace(testkit.ReadFile(t, golden)), "\n")
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("a promise is broken: %s", line)
		}
	}
	for _, line := range got {
		if !slices.Contains(want, line) {
			t.Errorf("new, and promised for good once `go test ./test/arch -update` has listed it: %s", line)
		}
	}
}

func exportedNames(t *testing.T) (lines []string) {
	compiled := map[string]string{}
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}", module+"cmd/...")
	for line := range strings.Lines(rig.Run(t, list).OK().Stdout) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		compiled[path] = file
	}
	openCompiled := func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) }
	imports := importer.ForCompiler(token.NewFileSet(), "gc", openCompiled)
	for path := range compiled {
		if !strings.HasPrefix(path, module) || strings.Contains(path, "/internal/") || strings.Contains(path, "/cmd/") {
			continue
		}
		pkg, err := imports.Import(path)
		testkit.Must(t, err)
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				lines = append(lines, describe(pkg.Name()+"."+name, object)...)
			}
		}
	}
	slices.Sort(lines)
	return lines
}

func typeText(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }

// describe looks through an alias, since the fields behind it are promised too.
func describe(name string, object types.Object) (lines []string) {
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s %s = %s", name, typeText(object.Type()), object.Val())}
	case *types.TypeName:
	default:
		return []string{name + " " + typeText(object.Type())}
	}
	if fields, ok := object.Type().Underlying().(*types.Struct); ok {
		lines = append(lines, name+" struct")
		for i := range fields.NumFields() {
			if f := fields.Field(i); f.Exported() {
				line := fmt.Sprintf("%s.%s %s %s", name, f.Name(), typeText(f.Type()), fields.Tag(i))
				lines = append(lines, strings.TrimSpace(line))
			}
		}
	} else {
		lines = append(lines, name+" "+typeText(object.Type().Underlying()))
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, fmt.Sprintf("%s.%s %s", name, method.Obj().Name(), typeText(method.Type())))
		}
	}
	return lines
}
