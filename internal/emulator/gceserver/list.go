package gceserver

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Signal is how an aggregated listing admits that it lacks a zone.
type Signal int

// The API documents three signals, and not which of them it uses.
const (
	InUnreachables Signal = iota
	InWarning
	InScopeWarning
	// Silently leaves the zone out and admits nothing.
	Silently
)

const maxURL = 8 << 10

// usualScopes holds what an aggregated listing covers without includeAllScopes.
var usualScopes = map[string]string{
	"disks": "zones", "instanceGroupManagers": "zones", "instanceGroups": "zones", "autoscalers": "zones",
	"networkEndpointGroups": "zones", "addresses": "regions", "forwardingRules": "regions",
}

func (s *Server) list(req *request) (any, *Error) {
	matches, failure := parseFilter(req)
	if failure != nil {
		return nil, failure
	}
	if failure := s.chargeFilter(req); failure != nil {
		return nil, failure
	}
	if req.collection == "operations" {
		items, reply := paginate(s.behavior, req, s.listOperations(req, matches))
		reply["items"] = items
		return reply, nil
	}
	page, reply := paginate(s.behavior, req, slices.DeleteFunc(s.visible(req), func(r *Resource) bool {
		return !matches(map[string]string{"name": r.Name})
	}))
	for i, r := range page {
		page[i] = s.view(r)
	}
	if req.verb == "list" {
		reply["items"] = page
	} else {
		s.aggregate(reply, req.collection, page)
	}
	return reply, nil
}

// chargeFilter takes one of the minute's 75 units for each 10,000 items that a
// filter leaves out. Once they are spent, every filtered listing fails.
func (s *Server) chargeFilter(req *request) *Error {
	if req.URL.Query().Get("filter") == "" {
		return nil
	}
	minute := time.Now().Truncate(time.Minute)
	if s.filterCost[minute] >= 75 {
		return &Error{Status: 403, Reason: "rateLimitExceeded",
			Message: "Quota exceeded for quota metric 'Filtered list cost overhead' of service 'compute.googleapis.com'."}
	}
	s.filterCost[minute] += s.behavior.Unrelated[req.collection] / 10_000
	return nil
}

// visible returns, sorted, what a listing shows before its filter.
func (s *Server) visible(req *request) []*Resource {
	asOf := time.Now().Add(-s.behavior.ListLag)
	usual, narrow := usualScopes[req.collection]
	narrow = narrow && req.URL.Query().Get("includeAllScopes") != "true"
	found := slices.DeleteFunc(slices.AppendSeq(slices.Clone(s.deleted), maps.Values(s.resources)), func(r *Resource) bool {
		l := r.SelfLink
		if l.Collection() != req.collection || l.project() != req.project {
			return true
		}
		_, down := s.behavior.Unreachable[l.zone()]
		return down || r.createdAt.After(asOf) || !r.deletedAt.IsZero() && !r.deletedAt.After(asOf) ||
			req.verb == "list" && l.scope() != req.target.scope() || narrow && l.segment(2) != usual
	})
	slices.SortFunc(found, func(a, b *Resource) int { return cmp.Compare(a.SelfLink, b.SelfLink) })
	return found
}

// paginate returns the page that was asked for, and a reply with the next token.
// A token is twice an offset, plus one once its empty page has been served.
func paginate[T any](b Behavior, req *request, all []T) ([]T, map[string]any) {
	token, _ := strconv.Atoi(req.URL.Query().Get("pageToken"))
	if b.EmptyPages && token%2 == 0 {
		return nil, map[string]any{"nextPageToken": strconv.Itoa(token + 1)}
	}
	start := min(token/2, len(all))
	end := min(start+cmp.Or(b.PageSize, 500), len(all))
	if end == len(all) {
		return all[start:], map[string]any{}
	}
	return all[start:end], map[string]any{"nextPageToken": strconv.Itoa(2 * end)}
}

func (s *Server) aggregate(reply map[string]any, collection string, page []*Resource) {
	byScope := map[string][]*Resource{}
	for _, r := range page {
		byScope[r.SelfLink.scope()] = append(byScope[r.SelfLink.scope()], r)
	}
	items := map[string]any{"zones/" + Region + "-f": map[string]any{"warning": Warning{Code: "NO_RESULTS_ON_PAGE"}}}
	for scope, resources := range byScope {
		items[scope] = map[string]any{collection: resources}
	}
	var unreachables []string
	for zone, signal := range s.behavior.Unreachable {
		switch signal {
		case InUnreachables:
			unreachables = append(unreachables, "zones/"+zone)
			reply["unreachables"] = unreachables
		case InWarning:
			reply["warning"] = Warning{Code: "PARTIAL_SUCCESS"}
		case InScopeWarning:
			items["zones/"+zone] = map[string]any{"warning": Warning{Code: "UNREACHABLE"}}
		}
	}
	reply["items"] = items
}

// filter reports whether an item with the given fields is listed.
type filter func(fields map[string]string) bool

var filterSyntax = regexp.MustCompile(`^(name|status|targetLink) eq "([^"]*)"$`)

// parseFilter knows one regular expression, which must match a whole field.
func parseFilter(req *request) (filter, *Error) {
	text := req.URL.Query().Get("filter")
	if len(req.URL.RequestURI()) > maxURL {
		return nil, &Error{Status: 414, Message: "URI too long"}
	}
	if text == "" {
		return func(map[string]string) bool { return true }, nil
	}
	if parts := filterSyntax.FindStringSubmatch(text); parts != nil {
		if pattern, err := regexp.Compile("^(?:" + parts[2] + ")$"); err == nil {
			return func(fields map[string]string) bool { return pattern.MatchString(fields[parts[1]]) }, nil
		}
	}
	return nil, invalid("Invalid value for field 'filter': '%s'. Invalid list filter expression.", text)
}

// masked returns the parts of a reply that a "fields" parameter asks for.
func masked(reply any, fields string) any {
	if fields == "" {
		return reply
	}
	var tree any
	recode(reply, &tree)
	return keep(tree, expandMask(fields))
}

var maskGroup = regexp.MustCompile(`([\w/*]+)\(([^()]*)\)`)

// expandMask turns "a(b,c),d" into the paths a/b, a/c and d.
func expandMask(fields string) [][]string {
	for maskGroup.MatchString(fields) {
		fields = maskGroup.ReplaceAllStringFunc(fields, func(group string) string {
			parts := maskGroup.FindStringSubmatch(group)
			return parts[1] + "/" + strings.ReplaceAll(parts[2], ",", ","+parts[1]+"/")
		})
	}
	var paths [][]string
	for field := range strings.SplitSeq(fields, ",") {
		paths = append(paths, strings.Split(field, "/"))
	}
	return paths
}

func keep(tree any, paths [][]string) any {
	if slices.ContainsFunc(paths, func(p []string) bool { return len(p) == 0 }) {
		return tree
	}
	switch node := tree.(type) {
	case []any:
		for i := range node {
			node[i] = keep(node[i], paths)
		}
	case map[string]any:
		for key, value := range node {
			var below [][]string
			for _, p := range paths {
				if p[0] == key || p[0] == "*" {
					below = append(below, p[1:])
				}
			}
			if node[key] = keep(value, below); below == nil {
				delete(node, key)
			}
		}
	}
	return tree
}
