package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
)

// tokenTimeout bounds a token request, which the caller's context cannot reach.
const tokenTimeout = 30 * time.Second

func (o *Options) fillFromEnvironment() {
	o.Project = cmp.Or(o.Project, os.Getenv("GOOGLE_CLOUD_PROJECT"), os.Getenv("CLOUDSDK_CORE_PROJECT"))
	if o.Service == nil {
		o.Endpoint = cmp.Or(o.Endpoint, os.Getenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"))
	}
}

// connect returns the client, and fills in what its credentials reveal.
func (o *Options) connect(ctx context.Context) (*compute.Service, error) {
	if o.Service != nil {
		return o.Service, nil
	}
	// Tokens are renewed long after New has returned.
	lasting := context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, &http.Client{Timeout: tokenTimeout})
	options := []option.ClientOption{option.WithHTTPClient(o.HTTPClient)}
	if o.HTTPClient == nil {
		credentials, err := google.FindDefaultCredentials(lasting, compute.CloudPlatformScope)
		if err != nil {
			return nil, err
		}
		o.Project = cmp.Or(o.Project, credentials.ProjectID)
		if fromMetadata := len(credentials.JSON) == 0; fromMetadata && o.Network == "" {
			if o.Network, err = ownNetwork(ctx); err != nil {
				return nil, err
			}
		}
		options = []option.ClientOption{option.WithCredentials(credentials)}
	}
	if o.Endpoint != "" {
		// Older gce.conf files end the endpoint in "projects/", as older SDKs did.
		base := strings.TrimSuffix(strings.TrimRight(o.Endpoint, "/"), "/projects")
		options = append(options, option.WithEndpoint(base+"/"))
	}
	api, err := compute.NewService(lasting, options...)
	if err != nil {
		return nil, fmt.Errorf("make the Compute client: %w", err)
	}
	api.UserAgent = "ccmkit"
	return api, nil
}

// ownNetwork returns the name of this VM's network, or "" where the metadata
// server does not tell, as inside a Pod with Workload Identity.
func ownNetwork(ctx context.Context) (string, error) {
	link, err := metadata.GetWithContext(ctx, "instance/network-interfaces/0/network")
	if _, hidden := errors.AsType[metadata.NotDefinedError](err); hidden {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("ask the metadata server for the network: %w; set network-name in the cloud config", err)
	}
	return path.Base(strings.TrimSpace(link)), nil
}
