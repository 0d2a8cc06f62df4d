package gce

import (
	"context"
	"fmt"
	"maps"
	"reflect"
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

// pager is one of the SDK's list calls.
type pager[P any] interface {
	Pages(ctx context.Context, each func(*P) error) error
}

// collect reads a listing to its end. The SDK has a type for each collection's
// page. They share the names of their fields and no method, so the fields are read
// by name. Thus one piece of code decides whether a listing is complete.
func collect[T, P any](ctx context.Context, call pager[P]) (map[ref]*T, gaps, error) {
	l := listing[T]{items: map[ref]*T{}, missed: gaps{}}
	err := call.Pages(ctx, func(page *P) error { return l.addPage(reflect.ValueOf(page).Elem()) })
	return l.items, l.missed, err
}

type listing[T any] struct {
	items  map[ref]*T
	missed gaps
}

func (l listing[T]) addPage(page reflect.Value) error {
	scopes := page.FieldByName("Items")
	if scopes.Kind() != reflect.Map {
		return l.addList("", page)
	}
	// An aggregated page has a list for each scope.
	l.addGaps("", page)
	for scope, list := range scopes.Seq2() {
		if err := l.addList(scope.String(), list); err != nil {
			return err
		}
	}
	return nil
}

func (l listing[T]) addGaps(scope string, list reflect.Value) {
	if unreachables := list.FieldByName("Unreachables"); unreachables.IsValid() {
		for _, unreachable := range unreachables.Seq2() {
			l.missed.add(unreachable.String())
		}
	}
	if warning := list.FieldByName("Warning"); warning.IsValid() && !warning.IsNil() {
		if code := warning.Elem().FieldByName("Code").String(); code == "UNREACHABLE" || code == "PARTIAL_SUCCESS" {
			l.missed.add(scope)
		}
	}
}

// addList reads a struct that has a warning, and items under any name.
func (l listing[T]) addList(scope string, list reflect.Value) error {
	l.addGaps(scope, list)
	for i := range list.NumField() {
		items, ok := reflect.TypeAssert[[]*T](list.Field(i))
		if !ok {
			continue
		}
		for _, item := range items {
			// What has a link of an unknown form can be neither asked for nor deleted.
			if r, ok := parseLink(reflect.ValueOf(item).Elem().FieldByName("SelfLink").String()); ok {
				l.items[r] = item
			}
		}
		return nil
	}
	return fmt.Errorf("%v holds no list of %v", list.Type(), reflect.TypeFor[T]())
}
