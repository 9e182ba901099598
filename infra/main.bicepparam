// What `azd up` reads: the azd environment's name picks dev, test or prod.
using 'main.bicep'

param environmentName = readEnvironmentVariable('AZURE_ENV_NAME', 'dev')
param profile = loadJsonContent('environments.json')[environmentName]
param moreSettings = loadJsonContent('settings.json')[environmentName]

param deployerId = readEnvironmentVariable('AZURE_PRINCIPAL_ID', '')
param audience = readEnvironmentVariable('GATEWAY_AUDIENCE', '')
param appClientId = readEnvironmentVariable('GATEWAY_CLIENT_ID', '')
param oauthRedirectUri = readEnvironmentVariable('GATEWAY_OAUTH_REDIRECT_URI', '')
param allowedHosts = readEnvironmentVariable('MCP_ALLOWED_HOSTS', '')
param existingCosmosAccountId = readEnvironmentVariable('COSMOS_ACCOUNT_ID', '')
param alertEmail = readEnvironmentVariable('ALERT_EMAIL', '')

// A pipeline passes a variable that nobody has set as an empty one, so empty stands for the default.
var region = readEnvironmentVariable('AZURE_LOCATION', '')
var database = readEnvironmentVariable('COSMOS_DATABASE', '')
var container = readEnvironmentVariable('COSMOS_CONTAINER', '')
var readOnly = readEnvironmentVariable('MCP_REGISTRY_READ_ONLY', '')
var network = readEnvironmentVariable('USE_VIRTUAL_NETWORK', '')
var endpoint = readEnvironmentVariable('USE_PRIVATE_ENDPOINT', '')
var scheduler = readEnvironmentVariable('USE_DURABLE_TASK_SCHEDULER', '')
var softDelete = readEnvironmentVariable('STORE_SOFT_DELETE_DAYS', '')
var logRetention = readEnvironmentVariable('LOG_RETENTION_DAYS', '')
var addresses = readEnvironmentVariable('INBOUND_ADDRESSES', '')

param location = empty(region) ? 'eastus2' : region
param cosmosDatabase = empty(database) ? 'salescoach' : database
param cosmosContainer = empty(container) ? 'mcpservers' : container
param registryReadOnly = bool(empty(readOnly) ? 'false' : readOnly)
param useVirtualNetwork = bool(empty(network) ? 'false' : network)
param usePrivateEndpoint = bool(empty(endpoint) ? 'false' : endpoint)
param useDurableTaskScheduler = bool(empty(scheduler) ? 'false' : scheduler)
param softDeleteDays = int(empty(softDelete) ? '0' : softDelete)
param logRetentionDays = int(empty(logRetention) ? '90' : logRetention)
param inboundAddresses = filter(split(replace(addresses, ' ', ''), ','), range => !empty(range))
