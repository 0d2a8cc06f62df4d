package gce

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// pageFields must be in every field mask, or an incomplete listing looks complete.
const pageFields = "nextPageToken,unreachables,warning,items/*/warning"

// gaps holds the locations that a listing admits to have left out, and "" if it
// does not say which. An aggregated listing succeeds without the zones that it
// cannot reach, and has three ways to say so.
type gaps map[string]bool

func (g gaps) add(scope string) { g[scope[strings.LastIndex(scope, "/")+1:]] = true }

// err is nil if the listing is complete.
func (g gaps) err() error {
	if len(g) == 0 {
		return nil
	}
	places := slices.Sorted(maps.Keys(g))
	if places[0] == "" {
		places[0] = "some locations"
	}
	return fmt.Errorf("the listing is incomplete, since Compute Engine cannot reach %s", strings.Join(places, ", "))
}

type warning struct{ Code string }

func (w warning) admitsGap() bool { return w.Code == "UNREACHABLE" || w.Code == "PARTIAL_SUCCESS" }

// pager is one of the SDK's list calls.
type pager[P any] interface {
	Pages(ctx context.Context, each func(*P) error) error
}

// collect reads a listing to its end. The SDK has a type for each collection's
// page and they share no method, so pages are read through the JSON form that they
// do share. Thus one piece of code decides whether a listing is complete.
func collect[T, P any](ctx context.Context, call pager[P]) (map[ref]*T, gaps, error) {
	l := listing[T]{items: map[ref]*T{}, missed: gaps{}}
	err := call.Pages(ctx, func(page *P) error {
		raw, err := json.Marshal(page)
		if err != nil {
			return err
		}
		return l.addPage(raw)
	})
	return l.items, l.missed, err
}

type listing[T any] struct {
	items  map[ref]*T
	missed gaps
}

func (l listing[T]) addPage(raw json.RawMessage) error {
	var page struct {
		Items        json.RawMessage
		Unreachables []string
		Warning      warning
	}
	if err := json.Unmarshal(raw, &page); err != nil {
		return err
	}
	for _, scope := range page.Unreachables {
		l.missed.add(scope)
	}
	if page.Warning.admitsGap() {
		l.missed.add("")
	}
	switch {
	case len(page.Items) == 0:
		return nil
	case page.Items[0] == '[':
		return l.addItems(page.Items)
	default:
		return l.addScopes(page.Items)
	}
}

// addScopes reads an aggregated page, in which each scope has a warning or one
// list under the collection's name.
func (l listing[T]) addScopes(raw json.RawMessage) error {
	var scopes map[string]map[string]json.RawMessage
	if err := json.Unmarshal(raw, &scopes); err != nil {
		return err
	}
	for scope, fields := range scopes {
		for key, value := range fields {
			var w warning
			if key != "warning" {
				if err := l.addItems(value); err != nil {
					return err
				}
			} else if json.Unmarshal(value, &w) != nil || w.admitsGap() {
				l.missed.add(scope)
			}
		}
	}
	return nil
}

func (l listing[T]) addItems(raw json.RawMessage) error {
	var items []*T
	var links []struct{ SelfLink string }
	if err := json.Unmarshal(raw, &items); err != nil {
		return err
	}
	if err := json.Unmarshal(raw, &links); err != nil {
		return err
	}
	for i, item := range items {
		// What has a link of an unknown form can be neither asked for nor deleted.
		if r, ok := parseLink(links[i].SelfLink); ok {
			l.items[r] = item
		}
	}
	return nil
}
