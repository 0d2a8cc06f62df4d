package main

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// marker starts the last line of a comment that names a safety guard:
//
//	// Guard: a deletion takes two answers.
//	case s.steady < s.opts.ConfirmAfter:
//
// Without its guard, the condition of the if or case below it is false, and an
// assignment or a call is skipped. Markers with one name are removed together.
const marker = "// Guard: "

// guard is the name of a safety rule.
type guard string

// insertion is text to put at an offset of a file.
type insertion struct {
	offset int
	text   string
}

// edit returns the packages of every guard under root, and the sources in which each can
// be switched off. Both go by their paths in the repository. So one build serves for all trials.
func edit(root string) (packages map[guard][]string, sources map[string]string, err error) {
	packages, sources = map[guard][]string{}, map[string]string{}
	err = fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (path == "test" || path == ".tools" || path == ".git"):
			return fs.SkipDir
		case filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		source, err := os.ReadFile(filepath.Join(root, path))
		if err != nil || !strings.Contains(string(source), marker) {
			return err
		}
		found, edited, err := editFile(path, string(source))
		sources[path] = edited
		for _, g := range found {
			if pkg := filepath.Dir(path); !slices.Contains(packages[g], pkg) {
				packages[g] = append(packages[g], pkg)
			}
		}
		return err
	})
	return packages, sources, err
}

func editFile(path, source string) (guards []guard, edited string, err error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return nil, "", err
	}
	lines := files.File(file.Pos())
	unplaced := map[int]guard{}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if name, ok := strings.CutPrefix(comment.Text, marker); ok {
				unplaced[lines.Line(comment.Pos())+1] = guard(strings.TrimSuffix(name, "."))
			}
		}
	}

	// Nothing is inserted on a line of its own, so that line numbers stay true.
	imported := fmt.Sprintf("; import guardtrial %q", module+"/test/simulation/guards/trial")
	insertions := []insertion{{lines.Offset(file.Name.End()), imported}}
	for node := range ast.Preorder(file) {
		line := lines.Line(node.Pos())
		g, marked := unplaced[line]
		if !marked {
			continue
		}
		if part, before, after := switchFor(node, fmt.Sprintf("guardtrial.Holds(%q, ", g)); part != nil {
			insertions = append(insertions,
				insertion{lines.Offset(part.Pos()), before}, insertion{lines.Offset(part.End()), after})
			guards = append(guards, g)
			delete(unplaced, line)
		}
	}
	for line, g := range unplaced {
		err = errors.Join(err, fmt.Errorf("%s:%d: put the guard %q just above an if, "+
			"a case with one condition, an assignment or a call", path, line-1, g))
	}

	slices.SortStableFunc(insertions, func(a, b insertion) int { return cmp.Compare(b.offset, a.offset) })
	for _, in := range insertions {
		source = source[:in.offset] + in.text + source[in.offset:]
	}
	return guards, source, err
}

// switchFor returns the part of a statement that is its guard, or nil, and the text
// around it that passes it through a call, of which holds is the start.
func switchFor(node ast.Node, holds string) (part ast.Node, before, after string) {
	switch node := node.(type) {
	case *ast.IfStmt:
		return node.Cond, holds, ")"
	case *ast.CaseClause:
		if len(node.List) == 1 {
			return node.List[0], holds, ")"
		}
	case *ast.AssignStmt:
		if node.Tok != token.DEFINE {
			return node, "if " + holds + "true) { ", " }"
		}
	case *ast.ExprStmt:
		return node, "if " + holds + "true) { ", " }"
	}
	return nil, "", ""
}
