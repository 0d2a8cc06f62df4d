// Package provider is Acme's cloud provider.
package provider

import (
	"errors"
	"net/http"

	"github.com/ccmkit/ccmkit/cloudprovider"

	"example.com/acme/sdk"
)

// scheme starts each of Acme's provider IDs.
const scheme = "acme://"

// Provider is one Acme account.
type Provider struct{ API *sdk.Client }

func (Provider) Name() string { return "acme" }

func (p Provider) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{Routes: p, Instances: p, Metadata: p, MaxBatch: 50}
}

var kinds = map[int]error{
	http.StatusNotFound:        cloudprovider.ErrNotFound,
	http.StatusConflict:        cloudprovider.ErrAlreadyExists,
	http.StatusForbidden:       cloudprovider.ErrDenied,
	http.StatusTooManyRequests: cloudprovider.ErrThrottled,
}

func withKind(err error) error {
	if refusal, ok := errors.AsType[*sdk.Error](err); ok {
		return cloudprovider.WithKind(err, kinds[refusal.Code])
	}
	return err
}
