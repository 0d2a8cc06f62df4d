package gce_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

const vendorConfig = `[global]
token-url = nil
token-body = "{\"secret\":1}"
project-id = shop
network-project-id = host
network-name = https://www.googleapis.com/compute/v1/projects/host/global/networks/vpc
subnetwork-name = nodes
local-zone = us-central1-a
regional = true
stack-type = IPV6
api-endpoint = https://compute.example/compute/v1/
node-tags = a
node-tags = b
`

func TestTheVendorsFileIsReadWithOneWarning(t *testing.T) {
	want := gce.Options{
		Project: "shop", NetworkProject: "host", Network: "https://www.googleapis.com/compute/v1/projects/host/global/networks/vpc",
		Zone: zoneA, Multizone: true, PreferIPv6: true, Endpoint: "https://compute.example/compute/v1/",
	}
	windows := "\uFEFF" + strings.NewReplacer("\n", "\r\n", "[global]", "[Global]", "shop", `"shop" ; ours`, "IPV6", "IPv6").Replace(vendorConfig)
	for _, file := range []string{vendorConfig, windows} {
		var log []string
		ctx := klog.NewContext(t.Context(), funcr.New(func(_, line string) { log = append(log, line) }, funcr.Options{}))
		got, err := gce.ReadConfig(ctx, strings.NewReader(file))
		must(t, err)
		wantSame(t, "options", got, want)
		if len(log) != 1 || !strings.Contains(log[0], "token-body") || strings.Contains(log[0], "secret") {
			t.Errorf("the log is %q, want one warning with keys and no values", log)
		}
	}
}

func TestNoFileGivesTheZeroOptions(t *testing.T) {
	got, err := gce.ReadConfig(t.Context(), nil)
	must(t, err)
	wantSame(t, "options", got, gce.Options{})
}

func TestABadValueIsAnErrorWithItsLine(t *testing.T) {
	for line, want := range map[string]string{
		"project-id = shop.":                               "line 3: project-id must be",
		"project-id = My Shop":                             "line 3: project-id must be",
		"local-zone = us-central1":                         "line 3: local-zone must be one zone",
		"network-name = regions/x/vpc":                     "line 3: network-name must be",
		"stack-type = both":                                "line 3: stack-type must be",
		"api-endpoint = compute.example":                   "line 3: api-endpoint must be a URL",
		"network-name = projects/shop/global/networks/vpc": "line 3: network-name names another project",
	} {
		_, err := gce.ReadConfig(t.Context(), strings.NewReader("[global]\nnetwork-project-id = host\n"+line))
		wantError(t, err, nil, want)
	}
}

func FuzzReadConfig(f *testing.F) {
	f.Add(vendorConfig)
	f.Add("[global]\nproject-id=4711\nnetwork-name=global/networks/a\nmultizone")
	f.Fuzz(func(t *testing.T, file string) {
		ctx := klog.NewContext(t.Context(), klog.Logger{})
		opts, err := gce.ReadConfig(ctx, strings.NewReader(file))
		if err != nil || opts.Project == "" {
			return
		}
		opts.HTTPClient = gceserver.New().Client()
		if _, err := gce.New(ctx, opts); err != nil {
			t.Errorf("New refuses the options of a file that was accepted: %v", err)
		}
	})
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	t.Setenv("GOOGLE_CLOUD_PROJECT", "")
	t.Setenv("CLOUDSDK_CORE_PROJECT", "")
	for want, opts := range map[string]gce.Options{
		"GOOGLE_CLOUD_PROJECT":  {},
		"Zone must be one zone": {Project: "shop", Zone: "us-central1"},
		"Service is set":        {Project: "shop", Service: &compute.Service{}},
	} {
		opts.HTTPClient = gceserver.New().Client()
		_, err := gce.New(t.Context(), opts)
		wantError(t, err, nil, want)
	}
}

func TestAConfiguredServiceAndEverySpellingOfAnEndpointWork(t *testing.T) {
	c := onLoopback(t)
	node := c.launch("a")
	service, err := compute.NewService(t.Context(), option.WithHTTPClient(c.Client()), option.WithEndpoint(c.Endpoint()))
	must(t, err)
	for _, change := range []func(*gce.Options){
		func(o *gce.Options) { o.Service, o.HTTPClient, o.Endpoint = service, nil, "" },
		func(o *gce.Options) { o.Endpoint = strings.TrimSuffix(o.Endpoint, "/") },
		func(o *gce.Options) { o.Endpoint += "projects/" },
	} {
		c.configure(change)
		wantSame(t, "state", c.states(node), "Present")
	}
}

// useEnv points the SDK's whole chain at the server.
func (c *cloud) useEnv() {
	for _, variable := range c.Env(c.t) {
		key, value, _ := strings.Cut(variable, "=")
		c.t.Setenv(key, value)
	}
}

func TestTheChainGivesCredentialsProjectAndEndpoint(t *testing.T) {
	c := onLoopback(t)
	c.useEnv()
	node := c.launch("a")
	wantError(t, c.statuses(node)[0].Err, cloudprovider.ErrDenied, "compute.instances.list")
	before := len(c.Calls(""))

	// Tokens must still be issued once the context of New has ended.
	ctx, cancel := context.WithCancel(t.Context())
	provider, err := gce.New(ctx, gce.Options{})
	cancel()
	must(t, err)
	wantSame(t, "calls by New", len(c.Calls("")), before)
	c.api = provider.Capabilities()
	wantSame(t, "state", c.states(node), "Present")
	wantSame(t, "questions to the metadata server", len(c.Calls("metadata")), 0)

	t.Setenv("GOOGLE_CLOUD_PROJECT", "other")
	c.configure(func(o *gce.Options) { *o = gce.Options{} })
	wantSame(t, "state in the environment's project", c.states(node), "Foreign")
}

func TestOnAVMTheMetadataServerGivesTheNetworkToo(t *testing.T) {
	c := onLoopback(t)
	c.useEnv()
	for _, key := range []string{"HOME", "APPDATA", "CLOUDSDK_CONFIG"} {
		t.Setenv(key, t.TempDir())
	}
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	c.configure(func(o *gce.Options) { *o = gce.Options{} })
	c.route(c.launch("a"), podCIDR)
	wantSame(t, "network", c.Routes()[0].Network, gceserver.DefaultNetwork)
}

func TestRefusedCredentialsAreADenial(t *testing.T) {
	c := onLoopback(t)
	c.useEnv()
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
	}))
	defer tokens.Close()
	file := filepath.Join(t.TempDir(), "user.json")
	must(t, os.WriteFile(file, []byte(`{"type":"authorized_user","refresh_token":"old","token_uri":"`+tokens.URL+`"}`), 0o600))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", file)
	c.configure(func(o *gce.Options) { o.HTTPClient = nil })
	_, err := c.listRoutes()
	wantError(t, err, cloudprovider.ErrDenied, "credentials were refused")
}
