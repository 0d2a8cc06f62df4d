package awsserver

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxFilterValues = 200

// listing is one of EC2's Describe actions.
type listing[T any] struct {
	set string
	// idFilter is the name of the filter by ID.
	idFilter string
	// filters holds further filters by name. Any other is an error.
	filters map[string]func(*T) string
	// maxPage bounds MaxResults. Zero means 1,000.
	maxPage int
	tags    func(*T) Tags
	fields  func(*T) []node
}

func (l listing[T]) serve(r *request, all map[string]*T) ([]node, *refusal) {
	ids, err := l.filter(r, all)
	if err != nil {
		return nil, err
	}
	var next string
	// EC2 pages only on request.
	if r.form.Has("MaxResults") {
		size, _ := strconv.Atoi(r.form.Get("MaxResults"))
		if limit := cmp.Or(l.maxPage, 1000); size < 5 || size > limit {
			return nil, refuse("InvalidParameterValue", "MaxResults must be between 5 and %d", limit)
		}
		ids, next = r.page(ids, size, r.form.Get("NextToken"))
	}
	return []node{set(l.set, ids, func(id string) []node { return l.fields(all[id]) }), text("nextToken", next)}, nil
}

func (l listing[T]) filter(r *request, all map[string]*T) ([]string, *refusal) {
	ids, total := slices.Sorted(maps.Keys(all)), 0
	for i := 1; r.form.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		name, values := r.form.Get(fmt.Sprintf("Filter.%d.Name", i)), r.values(fmt.Sprintf("Filter.%d.Value", i))
		if total += len(values); total > maxFilterValues {
			return nil, refuse("FilterLimitExceeded",
				"The maximum number of filter values specified on a single call is %d", maxFilterValues)
		}
		var shown func(id string) []string
		switch field := l.filters[name]; {
		case name == l.idFilter:
			shown = func(id string) []string { return []string{id} }
		case name == "tag-key" && l.tags != nil:
			shown = func(id string) []string { return slices.Collect(maps.Keys(l.tags(all[id]))) }
		case field != nil:
			shown = func(id string) []string { return []string{field(all[id])} }
		default:
			return nil, refuse("InvalidParameterValue", "The filter '%s' is invalid", name)
		}
		matches := matcher(values)
		ids = slices.DeleteFunc(ids, func(id string) bool { return !slices.ContainsFunc(shown(id), matches) })
	}
	return ids, nil
}

var globs = strings.NewReplacer(`\\\\`, `\\`, `\\\*`, `\*`, `\\\?`, `\?`, `\*`, `.*`, `\?`, `.`)

// matcher knows the wildcards * and ?, and the backslash that escapes them.
func matcher(values []string) func(string) bool {
	literal := map[string]bool{}
	var patterns []*regexp.Regexp
	for _, value := range values {
		if strings.ContainsAny(value, `*?\`) {
			patterns = append(patterns, regexp.MustCompile("^"+globs.Replace(regexp.QuoteMeta(value))+"$"))
		} else {
			literal[value] = true
		}
	}
	return func(s string) bool {
		return literal[s] || slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(s) })
	}
}

// page returns one page of sorted IDs. A token holds the ID to start from, so a
// delete between two pages hides nothing.
func (r *request) page(ids []string, size int, token string) (page []string, next string) {
	kind, from, _ := strings.Cut(token, " ")
	if r.opts.EmptyPages && kind != "items" {
		return nil, "items " + from
	}
	start, _ := slices.BinarySearch(ids, from)
	ids, size = ids[start:], min(size, cmp.Or(r.opts.PageSize, size))
	if len(ids) <= size {
		return ids, ""
	}
	return ids[:size], "more " + ids[size]
}

// memberPage serves a listing of a service other than EC2, which always pages.
func memberPage[T any](
	r *request, name, tokenParam, tokenField string, all map[string]*T, fields func(*T) []node,
) ([]node, *refusal) {
	ids, next := r.page(slices.Sorted(maps.Keys(all)), 100, r.form.Get(tokenParam))
	return []node{members(name, ids, func(id string) []node { return fields(all[id]) }), text(tokenField, next)}, nil
}

// where returns the entries that keep accepts.
func where[T any](m map[string]*T, keep func(*T) bool) map[string]*T {
	kept := maps.Clone(m)
	maps.DeleteFunc(kept, func(_ string, value *T) bool { return !keep(value) })
	return kept
}

func anyOf[T any](m map[string]*T, matches func(*T) bool) bool {
	for _, value := range m {
		if matches(value) {
			return true
		}
	}
	return false
}
