// Package sdk stands in for the client library of Acme, an invented cloud. The
// account lives in memory.
package sdk

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"sync"
)

// Status is what a server is doing.
type Status string

// A deleted server is not found at all.
const (
	Running  Status = "running"
	Stopping Status = "stopping"
	Off      Status = "off"
)

// Server is a machine.
type Server struct {
	ID, Name, Plan, Zone, IP string
	Status                   Status
}

// Route sends a range to a server.
type Route struct {
	ID, ServerID string
	Destination  netip.Prefix
	// Active is false once the server is off or deleted.
	Active bool
}

// Error is a refusal, with its HTTP status.
type Error struct{ Code int }

func (e *Error) Error() string { return fmt.Sprintf("acme: %d %s", e.Code, http.StatusText(e.Code)) }

// Client is one account. The zero value is an empty one.
type Client struct {
	mu      sync.Mutex
	servers []Server
	routes  map[string]Route
	serial  int
	refusal int
}

// Servers returns the servers that have one of the IDs or names.
func (c *Client) Servers(ctx context.Context, idsOrNames ...string) (found []Server, err error) {
	err = c.call(ctx, func() error {
		for _, server := range c.servers {
			if slices.Contains(idsOrNames, server.ID) || slices.Contains(idsOrNames, server.Name) {
				found = append(found, server)
			}
		}
		return nil
	})
	return found, err
}

// Routes returns the network's routes.
func (c *Client) Routes(ctx context.Context) (routes []Route, err error) {
	err = c.call(ctx, func() error {
		for route := range maps.Values(c.routes) {
			routes = append(routes, c.withState(route))
		}
		return nil
	})
	return routes, err
}

// AddRoute routes a free destination to the server with that ID or name.
func (c *Client) AddRoute(ctx context.Context, destination netip.Prefix, server string) (added Route, err error) {
	err = c.call(ctx, func() error {
		i := c.index(server)
		if i < 0 {
			return &Error{http.StatusNotFound}
		}
		for route := range maps.Values(c.routes) {
			if route.Destination == destination {
				return &Error{http.StatusConflict}
			}
		}
		if c.serial++; c.routes == nil {
			c.routes = map[string]Route{}
		}
		added = c.withState(Route{ID: fmt.Sprint("route-", c.serial), ServerID: c.servers[i].ID, Destination: destination})
		c.routes[added.ID] = added
		return nil
	})
	return added, err
}

// RemoveRoute deletes a route.
func (c *Client) RemoveRoute(ctx context.Context, id string) error {
	return c.call(ctx, func() error {
		if _, ok := c.routes[id]; !ok {
			return &Error{http.StatusNotFound}
		}
		delete(c.routes, id)
		return nil
	})
}

// Launch starts a server.
func (c *Client) Launch(name string) Server {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serial++
	server := Server{
		ID: fmt.Sprint("server-", c.serial), Name: name, Plan: "small", Zone: "north-1", Status: Running,
		IP: fmt.Sprintf("10.0.%d.%d", c.serial/256, c.serial%256),
	}
	c.servers = append(c.servers, server)
	return server
}

// SetStatus changes the server with that ID or name.
func (c *Client) SetStatus(server string, status Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.servers[c.index(server)].Status = status
}

// Delete removes the server with that ID or name, and leaves its routes.
func (c *Client) Delete(server string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := c.index(server); i >= 0 {
		c.servers = slices.Delete(c.servers, i, i+1)
	}
}

// Refuse answers every call with an HTTP status, until it is called with zero.
func (c *Client) Refuse(code int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusal = code
}

func (c *Client) call(ctx context.Context, do func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.refusal != 0:
		return &Error{c.refusal}
	}
	return do()
}

func (c *Client) index(server string) int {
	return slices.IndexFunc(c.servers, func(s Server) bool { return s.ID == server || s.Name == server })
}

func (c *Client) withState(route Route) Route {
	i := c.index(route.ServerID)
	route.Active = i >= 0 && c.servers[i].Status != Off
	return route
}
