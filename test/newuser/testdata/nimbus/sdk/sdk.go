// Package sdk is the client of an invented cloud. An account is a JSON file, so
// that several processes see it. Only one of them may write.
package sdk

import (
	"encoding/json"
	"errors"
	"os"
	"sync"
)

// Account is all that the cloud holds.
type Account struct {
	// Servers are by name.
	Servers map[string]Server
	// Routes has the name of a server for each destination.
	Routes map[string]string
	// Balancers are by name.
	Balancers map[string]Balancer
	// Suspended makes the cloud refuse every call.
	Suspended bool
}

// Server is a machine.
type Server struct {
	Address string
	Off     bool
}

// Balancer is a load balancer.
type Balancer struct {
	Address  string
	Backends []string
}

// Client calls the cloud.
type Client struct {
	Path    string
	writing sync.Mutex
}

// ErrSuspended is the cloud's refusal.
var ErrSuspended = errors.New("nimbus: the account is suspended")

// Get returns the account.
func (c *Client) Get() (Account, error) {
	account, err := c.load()
	if account.Suspended {
		return Account{}, ErrSuspended
	}
	return account, err
}

// Update changes the account.
func (c *Client) Update(change func(*Account)) error {
	if _, err := c.Get(); err != nil {
		return err
	}
	return c.Administer(change)
}

// Administer changes the account even if it is suspended.
func (c *Client) Administer(change func(*Account)) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	account, err := c.load()
	if err != nil {
		return err
	}
	change(&account)
	data, err := json.Marshal(account)
	if err != nil {
		return err
	}
	// A reader never sees half a file.
	if err := os.WriteFile(c.Path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(c.Path+".new", c.Path)
}

func (c *Client) load() (Account, error) {
	account := Account{Servers: map[string]Server{}, Routes: map[string]string{}, Balancers: map[string]Balancer{}}
	data, err := os.ReadFile(c.Path)
	if err != nil {
		return Account{}, err
	}
	err = json.Unmarshal(data, &account)
	return account, err
}
