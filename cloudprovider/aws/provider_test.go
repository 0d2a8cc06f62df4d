package aws_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

const role = "arn:aws:iam::210987654321:role/ccm"

func TestTheDefaultChainIsUsedWithoutItsRetries(t *testing.T) {
	a := onSocket(t, awsserver.Options{})
	for _, variable := range append(a.Env(), "AWS_MAX_ATTEMPTS=5", "AWS_RETRY_MODE=adaptive") {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	provider, err := aws.New(t.Context(), aws.Options{})
	noError(t, err)
	a.wantCalls(nil)
	same(t, "region", provider.Region(), awsserver.Region)

	a.Capabilities = provider.Capabilities()
	node := nodeOf(a.launchNode())
	same(t, "state", a.status(node).State, cloudprovider.InstancePresent)
	a.Inject(awsserver.Fault{Code: awsserver.Throttled})
	wantError(t, a.status(node).Err, cloudprovider.ErrThrottled)
	a.wantCalls(map[string]int{"ec2:DescribeInstances": 2})
}

func TestACallersClientIsUsedWithoutItsRetries(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.restart(aws.Options{EC2: ec2.NewFromConfig(*a.config, func(o *ec2.Options) { o.RetryMaxAttempts = 7 })})
		if a.Resources != nil {
			t.Error("the provider offers Resources, for which it would need credentials that it was not given")
		}
		a.Inject(awsserver.Fault{Code: awsserver.Throttled})
		wantError(t, a.status(nodeOf(a.launchNode())).Err, cloudprovider.ErrThrottled)
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1})
	})
}

func TestBadOptionsAreRefused(t *testing.T) {
	client := ec2.New(ec2.Options{Region: "us-east-1"})
	for words, opts := range map[string]aws.Options{
		"set AWS_REGION":         {Config: &sdk.Config{}},
		"must be a region":       {Region: "us east"},
		"must be a VPC's ID":     {VPCID: "*"},
		"empty entry":            {RouteTableIDs: []string{""}},
		"once each":              {NodeIPFamilies: []v1.IPFamily{"ipv4"}},
		"lacks its Service":      {Endpoints: []aws.Endpoint{{URL: "https://example.com"}}},
		"RoleARN cannot apply":   {EC2: client, RoleARN: role},
		`for region "us-east-1"`: {EC2: client, Region: "eu-west-1"},
	} {
		_, err := aws.New(t.Context(), opts)
		wantError(t, err, nil, words)
	}
}

func TestTheRoleIsAssumedOnFirstUse(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		const source = "arn:aws:eks:us-east-1:210987654321:cluster/prod"
		a.restart(aws.Options{RoleARN: role, SourceARN: source})
		a.wantCalls(nil)
		node := nodeOf(a.launchNode())

		a.Inject(awsserver.Fault{Action: "sts:AssumeRole", Code: awsserver.Denied, Times: 1})
		wantError(t, a.status(node).Err, cloudprovider.ErrDenied, "allow sts:AssumeRole")
		time.Sleep(time.Minute) // The SDK remembers a denial for a few seconds.
		a.Inject(awsserver.Fault{Action: "sts:AssumeRole", Code: "RoleNotFound", Times: 1})
		wantError(t, a.status(node).Err, cloudprovider.ErrDenied, "RoleNotFound")
		time.Sleep(time.Minute)
		a.ResetCalls()

		a.status(node)
		a.status(node)
		calls := a.Calls()
		a.wantCalls(map[string]int{"sts:AssumeRole": 1, "ec2:DescribeInstances": 2})
		same(t, "the role, its source and the key that EC2 saw",
			[]string{calls[0].Params.Get("RoleArn"), calls[0].Header.Get("X-Amz-Source-Arn"), calls[0].Header.Get("X-Amz-Source-Account"), calls[1].AccessKey},
			[]string{role, source, "210987654321", awsserver.RoleAccessKey})
	})
}

func TestAnEndpointAppliesToItsServiceAndRegion(t *testing.T) {
	t.Parallel()
	a, private := onSocket(t, awsserver.Options{}), onSocket(t, awsserver.Options{})
	a.restart(aws.Options{Endpoints: []aws.Endpoint{
		{Service: "ec2", Region: "eu-west-1", URL: a.URL},
		{Service: "EC2", Region: awsserver.Region, URL: private.URL, SigningRegion: "signing-1"},
		{Service: "Elastic Load Balancing v2", URL: private.URL},
	}})
	a.inventory()
	same(t, "actions at the default endpoint", slices.Sorted(maps.Keys(a.CallCounts())),
		[]string{"autoscaling:DescribeAutoScalingGroups", "elasticloadbalancing:DescribeLoadBalancers", "sts:GetCallerIdentity", "tag:GetResources"})
	same(t, "signing region", private.Calls("ec2:DescribeVpcs")[0].Region, "signing-1")
}

// withMetadata makes the account's server the metadata service too.
func (a *account) withMetadata() {
	a.config.ConfigSources = append(a.config.ConfigSources, config.LoadOptions{EC2IMDSClientEnableState: imds.ClientEnabled, EC2IMDSEndpoint: a.URL})
}

func TestWhereTheClusterIDComesFrom(t *testing.T) {
	for name, tc := range map[string]struct {
		opts            aws.Options
		request, want   string
		noMetadata, ask bool
	}{
		"the config file":               {opts: aws.Options{ClusterID: "config", ClusterName: "flag"}, request: "request", want: "config"},
		"the flag":                      {opts: aws.Options{ClusterName: "flag"}, request: "request", want: "flag"},
		"the request":                   {request: "request", want: "request"},
		"the instance, for the default": {opts: aws.Options{ClusterName: "kubernetes"}, request: "kubernetes", want: "instance", ask: true},
		"the default, outside EC2":      {request: "kubernetes", noMetadata: true, want: "kubernetes"},
		"the default, if it is the ID":  {opts: aws.Options{ClusterID: "kubernetes"}, want: "kubernetes"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
				self := a.launch(awsserver.Instance{Tags: awsserver.Owned("instance")})
				a.SetSelf(self.ID)
				want := ""
				for i, id := range []string{"config", "flag", "request", "instance", "kubernetes"} {
					a.table(awsserver.Owned(id), awsserver.Route{Destination: podCIDR(i), InstanceID: self.ID})
					if id == tc.want {
						want = podCIDR(i)
					}
				}
				if !tc.noMetadata {
					a.withMetadata()
				}
				a.restart(tc.opts)
				routes, err := a.Capabilities.Routes.ListRoutes(t.Context(), cloudprovider.ListRoutesRequest{ClusterName: tc.request})
				noError(t, err)
				same(t, "routes", describeRoutes(routes), []string{want + " " + self.ID})
				same(t, "whether the metadata service was asked", len(a.Calls("imds")) > 0, tc.ask)
			})
		})
	}
}

func TestAnInstanceWithoutOneClusterTagDoesNotMeanTheDefaultCluster(t *testing.T) {
	for _, tags := range []awsserver.Tags{{}, owned.With(awsserver.Shared("other"))} {
		inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
			a.table(awsserver.Owned("kubernetes"))
			a.SetSelf(a.launch(awsserver.Instance{Tags: tags}).ID)
			a.withMetadata()
			a.restart(aws.Options{})
			_, err := a.Capabilities.Routes.ListRoutes(t.Context(), cloudprovider.ListRoutesRequest{ClusterName: "kubernetes"})
			wantError(t, err, cloudprovider.ErrInvalid, "set KubernetesClusterID")
		})
	}
}

func TestTheRegionComesFromTheMetadataServiceLast(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.SetSelf(a.launchNode().ID)
		a.withMetadata()
		a.config.Region = ""
		a.restart(aws.Options{Region: "eu-west-1"})
		same(t, "region", a.provider.Region(), "eu-west-1")
		a.wantCalls(nil)
		a.restart(aws.Options{})
		same(t, "region", a.provider.Region(), awsserver.Region)
	})
}

func TestEachErrorHasItsKind(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		for kind, codes := range map[error]string{
			cloudprovider.ErrThrottled:     awsserver.Throttled + " Throttling RequestThrottled DependencyThrottle",
			cloudprovider.ErrDenied:        awsserver.Denied + " AuthFailure AccessDenied OperationNotPermitted InvalidClientTokenId RequestExpired",
			cloudprovider.ErrQuota:         "RouteLimitExceeded AttachmentLimitExceeded",
			cloudprovider.ErrNotFound:      "InvalidInstanceID.NotFound InvalidRoute.NotFound InvalidVolume.NotFound NatGatewayNotFound Gateway.NotAttached",
			cloudprovider.ErrAlreadyExists: "RouteAlreadyExists",
			cloudprovider.ErrInUse:         "VolumeInUse DependencyViolation ResourceInUse InvalidIPAddress.InUse InvalidGroup.InUse InvalidNetworkInterface.InUse",
			cloudprovider.ErrConflict:      "IncorrectState IncorrectInstanceState ScalingActivityInProgress",
			cloudprovider.ErrInvalid:       "InvalidParameterValue InvalidVolume.ZoneMismatch InvalidInstanceID.Malformed CannotDelete FilterLimitExceeded",
			nil:                            awsserver.Internal + " Unavailable InvalidPaginationToken SomethingNew",
		} {
			for code := range strings.FieldsSeq(codes) {
				a.Inject(awsserver.Fault{Code: code, Times: 1})
				wantError(t, a.attach("vol-1", "i-1", "/dev/xvdaa"), kind)
				a.wantCalls(map[string]int{"ec2:AttachVolume": 1})
			}
		}
	})
}

func TestADenialNamesThePermissionAndReadsTheSameEachTime(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.Inject(awsserver.Fault{Code: awsserver.Denied})
		same(t, "error", a.attach("vol-1", "i-1", "/dev/xvdaa").Error(),
			"operation error EC2: AttachVolume, UnauthorizedOperation: You are not authorized to perform this operation.; allow ec2:AttachVolume in the IAM policy")
	})
}

type httpFunc func(*http.Request) (*http.Response, error)

func (f httpFunc) Do(r *http.Request) (*http.Response, error) { return f(r) }

func TestAProxysThrottlingIsThrottling(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.config.HTTPClient = httpFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"3"}}, Body: http.NoBody}, nil
		})
		a.restart(aws.Options{})
		err := a.attach("vol-1", "i-1", "/dev/xvdaa")
		wantError(t, err, cloudprovider.ErrThrottled)
		same(t, "pause", cloudprovider.RetryAfter(err), 3*time.Second)
	})
}
