package aws

import (
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	tagging "github.com/aws/aws-sdk-go-v2/service/resourcegroupstaggingapi"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// patientAttempts at one request take half a minute or so.
const patientAttempts = 8

// clients make one request for each call, and return errors that have their
// kind. All but ec2 are nil if the caller gave an EC2 client alone.
type clients struct {
	region      string
	ec2         *ec2.Client
	autoscaling *autoscaling.Client
	elb         *elb.Client
	elbv2       *elbv2.Client
	tagging     *tagging.Client
	sts         *sts.Client
	imds        *imds.Client
}

type apiOption = func(*middleware.Stack) error

func connect(ctx context.Context, opts Options) (*clients, error) {
	c := &clients{region: opts.Region}
	if opts.EC2 != nil {
		own := opts.EC2.Options()
		if own.Region == "" || opts.Region != "" && opts.Region != own.Region {
			return nil, fmt.Errorf("the client in EC2 is for region %q, and Region is %q; "+
				"give the client the cluster's region", own.Region, opts.Region)
		}
		own.Retryer, own.RetryMaxAttempts = aws.NopRetryer{}, 0
		own.APIOptions = append(own.APIOptions, classifyErrors, checkReplies, tolerateOlderAPI())
		c.region, c.ec2 = own.Region, ec2.New(own)
		if opts.Config == nil {
			return c, nil
		}
	}

	cfg, err := loadConfig(ctx, opts.Config, c.region)
	if err != nil {
		return nil, err
	}
	c.region, c.imds = cfg.Region, imds.NewFromConfig(cfg)

	cfg.Retryer, cfg.RetryMaxAttempts = func() aws.Retryer { return aws.NopRetryer{} }, 0
	if opts.RoleARN != "" {
		cfg.Credentials = assumeRole(cfg, opts)
	}
	cfg.APIOptions = append(slices.Clone(cfg.APIOptions), classifyErrors, checkReplies, tolerateOlderAPI())
	override := opts.overrides(c.region)
	if c.ec2 == nil {
		c.ec2 = ec2.NewFromConfig(cfg, func(o *ec2.Options) {
			override(ec2.ServiceID, &o.BaseEndpoint, &o.APIOptions,
				&o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
		})
	}
	c.autoscaling = autoscaling.NewFromConfig(cfg, func(o *autoscaling.Options) {
		override(autoscaling.ServiceID, &o.BaseEndpoint, &o.APIOptions,
			&o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
	c.elb = elb.NewFromConfig(cfg, func(o *elb.Options) {
		override(elb.ServiceID, &o.BaseEndpoint, &o.APIOptions,
			&o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
	c.elbv2 = elbv2.NewFromConfig(cfg, func(o *elbv2.Options) {
		override(elbv2.ServiceID, &o.BaseEndpoint, &o.APIOptions,
			&o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
	c.sts = sts.NewFromConfig(cfg, func(o *sts.Options) {
		override(sts.ServiceID, &o.BaseEndpoint, &o.APIOptions,
			&o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
	c.tagging = tagging.NewFromConfig(cfg, func(o *tagging.Options) {
		override(tagging.ServiceID, &o.BaseEndpoint, &o.APIOptions,
			&o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
	return c, nil
}

// patient returns clients that wait and repeat a throttled request, for listing a
// region. That is dozens of requests in one call, which the limiter cannot pace:
// starting over at each refusal, it would never end on a busy account.
func (c *clients) patient() *clients {
	retryer := retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = patientAttempts, ratelimit.None
		o.Retryables = []retry.IsErrorRetryable{retry.RetryableErrorCode{Codes: retry.DefaultThrottleErrorCodes}}
	})
	return &clients{
		ec2:         ec2.New(c.ec2.Options(), func(o *ec2.Options) { o.Retryer = retryer }),
		autoscaling: autoscaling.New(c.autoscaling.Options(), func(o *autoscaling.Options) { o.Retryer = retryer }),
		elb:         elb.New(c.elb.Options(), func(o *elb.Options) { o.Retryer = retryer }),
		tagging:     tagging.New(c.tagging.Options(), func(o *tagging.Options) { o.Retryer = retryer }),
		elbv2:       elbv2.New(c.elbv2.Options(), func(o *elbv2.Options) { o.Retryer = retryer }),
	}
}

// loadConfig returns a configuration that has a region.
func loadConfig(ctx context.Context, given *aws.Config, region string) (cfg aws.Config, err error) {
	if given != nil {
		cfg = given.Copy()
		cfg.Region = cmp.Or(region, cfg.Region)
	} else if cfg, err = config.LoadDefaultConfig(ctx,
		config.WithRegion(region), config.WithCredentialsCacheOptions(renewEarly)); err != nil {
		return cfg, fmt.Errorf("load the SDK's configuration: %w", err)
	}
	if cfg.Region != "" {
		return cfg, nil
	}
	out, err := imds.NewFromConfig(cfg).GetRegion(ctx, nil)
	if err == nil && out.Region == "" {
		err = errors.New("its answer is empty")
	}
	if err != nil {
		return cfg, fmt.Errorf("no region is set, and the instance metadata service gave none (%w); "+
			"set AWS_REGION, or Region in the cloud config", err)
	}
	// The chain's own STS clients take their region while it loads.
	return loadConfig(ctx, given, out.Region)
}

func assumeRole(cfg aws.Config, opts Options) aws.CredentialsProvider {
	client := sts.NewFromConfig(cfg, func(o *sts.Options) {
		opts.overrides(cfg.Region)(sts.ServiceID, &o.BaseEndpoint, &o.APIOptions,
			&o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
		if role, err := arn.Parse(opts.RoleARN); err == nil && opts.SourceARN != "" {
			o.APIOptions = append(o.APIOptions,
				smithyhttp.SetHeaderValue("X-Amz-Source-Arn", opts.SourceARN),
				smithyhttp.SetHeaderValue("X-Amz-Source-Account", role.AccountID))
		}
	})
	return aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, opts.RoleARN), renewEarly)
}

// renewEarly keeps a session from expiring while a request is on its way.
func renewEarly(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 5 * time.Minute }

// endpointOverride applies Endpoints to the fields of a service's options.
type endpointOverride func(
	service string,
	url **string,
	options *[]apiOption,
	fips *aws.FIPSEndpointState,
	dualStack *aws.DualStackEndpointState,
)

func (o Options) overrides(region string) endpointOverride {
	return func(
		service string,
		url **string,
		options *[]apiOption,
		fips *aws.FIPSEndpointState,
		dualStack *aws.DualStackEndpointState,
	) {
		i := slices.IndexFunc(o.Endpoints, func(e Endpoint) bool { return e.isFor(service) && e.Region == region })
		if i < 0 {
			i = slices.IndexFunc(o.Endpoints, func(e Endpoint) bool { return e.isFor(service) && e.Region == "" })
		}
		if i >= 0 {
			*url, *options = aws.String(o.Endpoints[i].URL), append(*options, o.Endpoints[i].sign)
			// These only choose among AWS's own addresses, and the SDK refuses them beside a URL.
			*fips, *dualStack = aws.FIPSEndpointStateDisabled, aws.DualStackEndpointStateDisabled
		}
	}
}

// sign does for any service what ec2.WithSigV4SigningRegion does for EC2.
func (e Endpoint) sign(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("ccmkitSigning",
		func(
			ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
		) (middleware.InitializeOutput, middleware.Metadata, error) {
			if e.SigningRegion != "" {
				ctx = awsmiddleware.SetSigningRegion(ctx, e.SigningRegion) //nolint:staticcheck // The SDK's own option calls it.
			}
			if e.SigningName != "" {
				ctx = awsmiddleware.SetSigningName(ctx, e.SigningName) //nolint:staticcheck // The SDK's own option calls it.
			}
			return next.HandleInitialize(ctx, in)
		}), middleware.Before)
}

// checkReplies refuses a 200 that is not the service's. The SDK reads an empty
// body or a proxy's page as an empty listing, in which every instance is gone.
func checkReplies(stack *middleware.Stack) error {
	return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("ccmkitCheckReply",
		func(
			ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler,
		) (middleware.DeserializeOutput, middleware.Metadata, error) {
			out, meta, err := next.HandleDeserialize(ctx, in)
			request, _ := in.Request.(*smithyhttp.Request)
			reply, _ := out.RawResponse.(*smithyhttp.Response)
			if err != nil || request == nil || reply == nil || reply.StatusCode >= http.StatusMultipleChoices ||
				!strings.HasPrefix(request.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
				return out, meta, err
			}
			body, err := io.ReadAll(reply.Body)
			_ = reply.Body.Close()
			reply.Body = io.NopCloser(bytes.NewReader(body))
			if err == nil && !isWholeResponse(body) {
				err = errors.New("the reply is cut short or is not from AWS; check the endpoint and any proxy")
			}
			return out, meta, err
		}), middleware.After)
}

// isWholeResponse reports whether body is one element named …Response.
func isWholeResponse(body []byte) bool {
	decoder := xml.NewDecoder(bytes.NewReader(body))
	for {
		token, err := decoder.RawToken()
		if err != nil {
			return false
		}
		if root, ok := token.(xml.StartElement); ok {
			body = bytes.TrimSpace(body)
			selfClosed := decoder.InputOffset() >= int64(len(body)) && bytes.HasSuffix(body, []byte("/>"))
			return strings.HasSuffix(root.Name.Local, "Response") &&
				(selfClosed || bytes.HasSuffix(body, []byte("</"+root.Name.Local+">")))
		}
	}
}
