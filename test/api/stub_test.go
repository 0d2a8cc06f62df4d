package api_test

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
	"testing"
)

// stub writes a package's exported declarations as Go with no bodies. That is
// the record, since apidiff's own is binary and holds every dependency too.
type stub struct {
	strings.Builder
	pkg *types.Package
	// imports maps the names used in the stub to their paths.
	imports map[string]string
}

func stubOf(t *testing.T, pkg *types.Package) string {
	t.Helper()
	s := &stub{pkg: pkg, imports: map[string]string{}}
	for _, name := range pkg.Scope().Names() {
		if token.IsExported(name) {
			s.declare(pkg.Scope().Lookup(name))
		}
	}
	source := "// The promised API, as `make api` recorded it.\npackage " + pkg.Name() + "\n\nimport (\n"
	for _, name := range slices.Sorted(maps.Keys(s.imports)) {
		source += fmt.Sprintf("%s %q\n", name, s.imports[name])
	}
	formatted, err := format.Source([]byte(source + ")\n\n" + s.String()))
	if err != nil {
		t.Fatalf("the stub of %s: %v", pkg.Path(), err)
	}
	return string(formatted)
}

func (s *stub) qualify(other *types.Package) string {
	if other == s.pkg {
		return ""
	}
	name := other.Name()
	if name == "v1" {
		parts := strings.Split(other.Path(), "/")
		name = parts[len(parts)-2] + name
	}
	for s.imports[name] != "" && s.imports[name] != other.Path() {
		name += "_"
	}
	s.imports[name] = other.Path()
	return name
}

func (s *stub) spell(t types.Type) string { return types.TypeString(t, s.qualify) }

func (s *stub) declare(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		kind := s.spell(object.Type())
		if strings.HasPrefix(kind, "untyped") {
			kind = ""
		}
		fmt.Fprintf(s, "const %s %s = %s\n", object.Name(), kind, object.Val().ExactString())
	case *types.TypeName:
		s.declareType(object)
	default:
		fmt.Fprintln(s, types.ObjectString(object, s.qualify))
	}
}

func (s *stub) declareType(name *types.TypeName) {
	if name.IsAlias() {
		fmt.Fprintf(s, "\ntype %s = %s\n\n", name.Name(), s.spell(types.Unalias(name.Type())))
		return
	}
	fmt.Fprintf(s, "\ntype %s ", name.Name())
	switch shape := name.Type().Underlying().(type) {
	case *types.Struct:
		s.WriteString("struct {\n")
		for field := range shape.Fields() {
			if field.Exported() && field.Embedded() {
				fmt.Fprintln(s, s.spell(field.Type()))
			} else if field.Exported() {
				fmt.Fprintln(s, field.Name(), s.spell(field.Type()))
			}
		}
		// A struct that was promised to be comparable could never gain a slice.
		if name.Name() != "ResourceRef" {
			s.WriteString("_ []struct{} // == is not promised\n")
		}
		s.WriteString("}\n")
	default:
		fmt.Fprintln(s, s.spell(shape))
	}
	byValue := types.NewMethodSet(name.Type())
	for method := range types.NewMethodSet(types.NewPointer(name.Type())).Methods() {
		receiver := name.Name()
		if byValue.Lookup(s.pkg, method.Obj().Name()) == nil {
			receiver = "*" + receiver
		}
		// What a type promotes from client-go is client-go's to change.
		if method.Obj().Exported() && !strings.HasPrefix(method.Obj().Pkg().Path(), "k8s.io/client-go/") {
			fmt.Fprintf(s, "func (%s) %s%s\n", receiver, method.Obj().Name(), strings.TrimPrefix(s.spell(method.Type()), "func"))
		}
	}
	s.WriteString("\n")
}

// importsOf finds packages among those that one package depends on.
type importsOf struct{ *types.Package }

func (root importsOf) Import(path string) (*types.Package, error) {
	seen := map[*types.Package]bool{}
	for queue := []*types.Package{root.Package}; len(queue) > 0; queue = queue[1:] {
		if pkg := queue[0]; pkg.Path() == path {
			// Export data leaves a package that is only mentioned incomplete.
			pkg.MarkComplete()
			return pkg, nil
		} else if !seen[pkg] {
			seen[pkg], queue = true, append(queue, pkg.Imports()...)
		}
	}
	return nil, fmt.Errorf("%s no longer uses %s", root.Path(), path)
}

// compile reads a stub back, against the dependencies of today's package.
func compile(source string, today *types.Package) (*types.Package, error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, "stub.go", source, 0)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: importsOf{today}, IgnoreFuncBodies: true}
	return config.Check(today.Path(), positions, []*ast.File{file}, nil)
}
